"""The files under infra/ agree with each other and with the example site. infra/check runs the real tools on them."""

import configparser
import os
import re
import shlex
import shutil
import subprocess
import tomllib
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml
from packaging.requirements import Requirement

from arno import Needs, Site, __version__
from arno.backends.protocol import Submission
from arno.backends.slurm import sbatch
from arno.cli.parser import parse
from arno.placement.load import share

ROOT = Path(__file__).parents[2]
IMAGE = f"harbor.example.org/arno/arno:{__version__}"


def text(name):
    return (ROOT / "infra" / name).read_text()


def objects(kind):
    files = yaml.safe_load(text("kubernetes/kustomization.yaml"))["resources"]
    return [each for file in files for each in yaml.safe_load_all(text(f"kubernetes/{file}")) if each["kind"] == kind]


def amount(quantity):
    return int(str(quantity).replace("G", "0" * 9))


def container(group):
    return group["template"]["spec"]["containers"][0]


def unit(name):
    (parser := configparser.ConfigParser(interpolation=None, strict=False)).read_string(text(f"gb10/{name}"))
    return parser


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("ARNO_HOME", str(tmp_path))
    shutil.copy(ROOT / "infra/slurm/pyxis.toml", tmp_path / "site.toml")
    return Site.load(ROOT / "infra/sites/campus.toml")


@pytest.fixture(scope="module")
def cluster():
    return objects("RayCluster")[0]


@pytest.fixture(scope="module")
def groups(cluster):
    return cluster["spec"]["headGroupSpec"], *cluster["spec"]["workerGroupSpecs"]


@pytest.fixture(scope="module")
def services():
    postgres, prefect = (yaml.safe_load(text(f"server/{name}.yaml"))["services"] for name in ("compose", "prefect"))
    return postgres | prefect


def pyproject():
    return tomllib.loads((ROOT / "pyproject.toml").read_text())


def extras_of_the_image():
    return re.search(r"ARG EXTRAS=(.*)", text("image/Containerfile"))[1].split(",")


def pins_of_the_image():
    return dict(re.findall(r"^(\w+)==(.*)", text("image/constraints.txt"), re.M))


def test_the_image_gets_every_package():
    recipe = text("image/Containerfile")
    for folder in pyproject()["tool"]["setuptools"]["package-dir"].values():
        assert f"\nCOPY {folder.split('/')[0]} " in recipe
        assert f"!{folder}" in (ROOT / ".containerignore").read_text().split()


def test_the_image_gets_every_extra_but_dev():
    assert {*extras_of_the_image(), "dev"} == pyproject()["project"]["optional-dependencies"].keys()


def test_the_image_pins_versions_that_arno_allows():
    project = pyproject()["project"]
    extras = extras_of_the_image()
    pins = pins_of_the_image()
    wanted = [*project["dependencies"], *(line for extra in extras for line in project["optional-dependencies"][extra])]
    allowed = {each.name: each.specifier for each in map(Requirement, wanted)}
    assert pins["prefect"] in allowed["prefect"]
    assert pins["ray"] in allowed["ray"]


def test_the_ray_cluster_names_the_version_of_ray_that_the_image_pins(cluster):
    assert cluster["spec"]["rayVersion"] == pins_of_the_image()["ray"]


def test_the_image_reports_to_nobody():
    recipe = text("image/Containerfile")
    variables = dict(re.findall(r"([A-Z\d_]+)=(\S+)", recipe.partition("\nENV ")[2]))
    assert variables["RAY_USAGE_STATS_ENABLED"] == "0"
    assert variables["PREFECT_SERVER_ANALYTICS_ENABLED"] == "false"
    assert variables["DO_NOT_TRACK"] == "1"
    assert variables["AWS_EC2_METADATA_DISABLED"] == "true"
    assert urlsplit(variables["RAY_USAGE_STATS_REPORT_URL"]).hostname == "127.0.0.1"


def test_the_image_and_every_ray_pod_run_as_one_user_who_is_not_root(groups):
    recipe = text("image/Containerfile")
    user = int(re.search(r"^USER (\d+)", recipe, re.M)[1])
    # Under any other user, Ray would miss the file in this one's home that stops its probes of cloud metadata.
    assert user
    assert {group["template"]["spec"]["securityContext"]["runAsUser"] for group in groups} == {user}


def test_every_file_names_this_version_of_the_image(groups, services, site):
    assert {container(group)["image"] for group in groups} == {IMAGE}
    assert services["prefect"]["image"] == f"${{ARNO_IMAGE:-{IMAGE}}}"
    assert site.targets["xe9640"].envs["image"].image == IMAGE.replace("/", "#", 1)
    assert site.targets["dgx"].envs["image"].image.endswith(f"/arno-{__version__}.sqsh")


def test_the_ray_workers_have_the_sizes_that_the_site_describes(site, groups):
    _, workers = groups
    target = site.targets[workers["groupName"]]
    limits = container(workers)["resources"]["limits"]
    assert workers["replicas"] == target.nodes
    assert limits["cpu"] == target.cpus
    assert limits["nvidia.com/gpu"] == target.gpus
    steps, store = (int(workers["rayStartParams"][key]) for key in ("memory", "object-store-memory"))
    assert steps == target.memory
    assert steps + store < amount(limits["memory"])


def test_the_ray_head_offers_no_cpus_to_steps(groups):
    head, _ = groups
    assert head["rayStartParams"]["num-cpus"] == "0"


def test_the_cache_of_a_ray_worker_fits_within_its_volume(site, groups):
    _, workers = groups
    target = site.targets[workers["groupName"]]
    [mount] = container(workers)["volumeMounts"]
    [volume] = workers["template"]["spec"]["volumes"]
    assert Path(target.cache.folder).is_relative_to(mount["mountPath"])
    assert target.cache.limit < amount(volume["emptyDir"]["sizeLimit"])


def test_the_ray_workers_reach_storage_with_keys_and_not_through_a_mount(site, groups):
    _, workers = groups
    target = site.targets[workers["groupName"]]
    assert not target.mounts
    assert container(workers)["envFrom"] == [{"secretRef": {"name": "s3-keys"}}]


def test_the_address_in_the_site_leads_to_the_ray_head_over_tls(site, cluster, groups):
    _, workers = groups
    target = site.targets[workers["groupName"]]
    ingress = objects("Ingress")[0]["spec"]
    [rule] = ingress["rules"]
    assert target.address == f"https://{rule['host']}"
    assert ingress["tls"][0]["hosts"] == [rule["host"]]
    assert rule["http"]["paths"][0]["backend"]["service"]["name"] == f"{cluster['metadata']['name']}-head-svc"


def test_the_ray_cluster_joins_the_queues_of_kueue(cluster):
    [local] = objects("LocalQueue")
    queue, _ = objects("ClusterQueue")
    assert cluster["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == local["metadata"]["name"]
    assert cluster["metadata"]["namespace"] == local["metadata"]["namespace"]
    assert local["spec"]["clusterQueue"] == queue["metadata"]["name"]


def test_kueue_has_quota_for_the_whole_cluster(groups):
    queue, _ = objects("ClusterQueue")
    flavors = queue["spec"]["resourceGroups"][0]["flavors"]
    assert [each["name"] for each in flavors] == [each["metadata"]["name"] for each in objects("ResourceFlavor")[:2]]
    for group, flavor in zip(groups, flavors, strict=True):
        asked = container(group)["resources"]["requests"]
        needed = Counter({name: amount(quantity) * group.get("replicas", 1) for name, quantity in asked.items()})
        assert Counter({each["name"]: amount(each["nominalQuota"]) for each in flavor["resources"]}) == needed


def test_jobs_have_quota_for_all_that_they_ask_for_on_other_nodes_than_rays():
    _, queue = objects("ClusterQueue")
    *of_ray, flavor = objects("ResourceFlavor")
    [group] = queue["spec"]["resourceGroups"]
    [quotas] = group["flavors"]
    assert quotas["name"] == flavor["metadata"]["name"]
    assert flavor["spec"]["nodeLabels"] not in [each["spec"]["nodeLabels"] for each in of_ray]
    offered = [each["name"] for each in quotas["resources"] if amount(each["nominalQuota"])]
    assert offered == group["coveredResources"] == ["cpu", "memory", "nvidia.com/gpu", "ephemeral-storage"]


def test_every_ray_pod_wants_a_token_that_is_not_in_the_repository(groups):
    for group in groups:
        variables = {each["name"]: each for each in container(group)["env"]}
        assert variables["RAY_AUTH_MODE"]["value"] == "token"
        assert variables["RAY_AUTH_TOKEN"].keys() == {"name", "valueFrom"}
    assert not objects("Secret")


def test_the_server_has_no_default_password(services):
    variables = services["postgres"]["environment"] | services["prefect"]["environment"]
    secrets = {name: value for name, value in variables.items() if re.search("PASSWORD|AUTH", name)}
    assert {"POSTGRES_PASSWORD", "PREFECT_SERVER_API_AUTH_STRING"} <= secrets.keys()
    for value in secrets.values():
        assert re.fullmatch(r"(arno:)?\$\{\w+:\?[^}]+\}", value)


def test_the_server_listens_on_loopback_unless_told_otherwise(services):
    for service in services.values():
        assert all(re.match(r"(\$\{\w+:-)?127\.0\.0\.1\b", port) for port in service["ports"])


def test_the_server_sends_no_analytics(services):
    variables = services["postgres"]["environment"] | services["prefect"]["environment"]
    assert variables["PREFECT_SERVER_ANALYTICS_ENABLED"] == "false"


def test_the_example_campus_gives_each_project_its_own_prefect(site):
    assert site.prefect_url == f"https://{site.project}.prefect.example.org"
    assert "PREFECT_API" not in text("gb10/arno.env")


def test_postgresql_creates_the_catalog_that_the_site_names(site):
    catalog = urlsplit(site.catalog).path[1:]
    assert re.findall(r"CREATE DATABASE (\w+)", text("server/databases.sql")) == [catalog]


def test_postgresql_holds_both_databases_behind_tls_and_passwords(services, site):
    catalog = urlsplit(site.catalog).path[1:]
    rules = [line.split() for line in text("server/pg_hba.conf").splitlines() if not line.startswith(("#", "local"))]
    assert rules.pop(0) == ["host", "all", "postgres", "all", "reject"]
    assert {(rule[0], rule[1], rule[-1]) for rule in rules} == {
        ("hostssl", name, "scram-sha-256") for name in (catalog, "sameuser")
    }
    assert "--hba_file=/etc/arno/pg_hba.conf" in services["postgres"]["command"]


def test_the_pyxis_example_has_the_options_that_arno_passes(site):
    target = site.targets["xe9640"]
    job = Submission("job", (), target.envs["image"], share(Needs(gpus=1), target))
    passed = dict(flag.partition("=")[::2] for flag in sbatch.options(job, target))
    directives = re.findall(r"^#SBATCH (.*)", text("slurm/pyxis.sbatch"), re.M)
    example = dict(shlex.split(line)[0].partition("=")[::2] for line in directives)
    for flag in ("--partition", "--gres", "--container-image", "--container-writable"):
        assert example[flag] == passed[flag]
    assert set(example["--container-mounts"].split(",")) <= set(passed["--container-mounts"].split(","))


@pytest.mark.parametrize("name", ["arno-serve.service", "arno-gc.service", "arno-portal.service"])
def test_a_unit_starts_a_command_that_arno_has(name):
    program, *words = shlex.split(unit(name)["Service"]["ExecStart"])
    assert Path(program).name == "arno"
    assert parse(words).command.name == words[0]


@pytest.mark.skipif(os.geteuid() != 0, reason="useradd needs root, even for a root folder of its own")
def test_the_guide_makes_a_user_with_the_subordinate_ids_that_podman_needs(tmp_path):
    (tmp_path / "etc").mkdir()
    for name in ("passwd", "shadow", "group", "gshadow", "subuid", "subgid", "login.defs"):
        (tmp_path / "etc" / name).touch()
    [words] = re.findall(r"^sudo useradd (.*)", (ROOT / "docs/guides/install.md").read_text(), re.M)
    subprocess.run(["/usr/sbin/useradd", "--prefix", tmp_path, *words.split()], check=True)
    assert (tmp_path / "etc/subuid").read_text().startswith("arno:")
    assert (tmp_path / "etc/subgid").read_text().startswith("arno:")


def test_each_unit_waits_for_each_mount_of_the_site(site):
    for file in (ROOT / "infra/gb10").glob("*.service"):
        assert set(unit(file.name)["Unit"]["RequiresMountsFor"].split()) == {*site.mounts.values(), site.trusted_keys}


@pytest.mark.parametrize("name", ["arno-serve.service", "arno-worker.service"])
def test_steps_outlive_a_crash_of_their_service(name):
    service = unit(name)["Service"]
    assert service["KillMode"] == "process"
    assert service["OOMPolicy"] == "continue"
    assert service.get("PrivateTmp") is None
