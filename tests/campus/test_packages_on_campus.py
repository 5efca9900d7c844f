"""Packages on Ray, Slurm, Kubernetes and over ssh, where each target has only a Python and no way to the index."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from arno.system import host
from infra.testbed import kubernetes, users
from infra.testbed.mirror import MIRROR
from support import people
from support.indexes import PASSWORD
from support.lab import unavailable

BARE_PYTHON = "/usr/bin/python3"  # Debian's own, which has no Arno.


def bare_targets(campus, slurms_python=BARE_PYTHON):
    """Return a site file in which Ray, Slurm and a machine that is reached by ssh have no Arno."""
    home = campus.home_of(users.ADA)
    return f"""
        targets.xe7745.envs.default.python = "{BARE_PYTHON}"
        targets.xe7745.workdir = "{Path.cwd().parent}/ray"
        targets.xe9640.envs.default.python = "{slurms_python}"
        [targets.remote]
        kind = "process"
        ssh = ["-F", "{home}/ssh/config", "login"]
        arch = "{host.arch()}"
        cpus = 2
        memory = "4GB"
        envs.default.python = "{BARE_PYTHON}"
    """


@pytest.fixture
def closed_index(package_index, monkeypatch):
    """An index that takes a login, which only the driver has."""
    package_index.wants_login = True
    monkeypatch.setenv("UV_DEFAULT_INDEX", package_index.url.replace("//", f"//reader:{PASSWORD}@"))
    return package_index


def test_targets_with_only_a_python_run_a_steps_own_packages_and_gc_takes_them(
    site_lab, campus, closed_index, monkeypatch
):
    monkeypatch.setenv("AWS_RETRY_MODE", "standard")  # The worker's own libraries read this, and the step does not.
    assert subprocess.run([BARE_PYTHON, "-I", "-c", "import arno"], capture_output=True).returncode
    closed_index.add("botocore", "0.1")  # The worker reaches S3 with another version, in the step's own process.
    site_lab.overlay(bare_targets(campus))
    site_lab.write("side.txt", "3")
    site_lab.code("""
        import botocore, shapes
        from prefect import unmapped
        @step(packages=["shapes==1.0", "botocore==0.1"])
        def area(ctx, side, tag):
            (ctx.out / "area").write_text(str(shapes.area(int(ctx.path(side).read_text()))))
            return botocore.VERSION
        @step(on="xe9640")
        def plain(ctx, area): return ctx.path(area / "area").read_text()
        @flow
        def main():
            areas = [area.with_options(on=on).submit(source("side.txt"), on) for on in ("xe7745", "xe9640", "remote")]
            return [*(each.result().value for each in areas), plain(areas[0]).value]
    """)
    run = site_lab.run()
    assert run.result == ["0.1", "0.1", "0.1", "9"]
    assert run.endings("area") == ["done"]
    assert site_lab.run().states == ["reused"] * 4
    taken = site_lab.arno("gc", "--keep-days", "0", "--delete").json["items"]
    assert {"environment on xe7745", "environment on xe9640", "environment on remote"} <= {i["name"] for i in taken}


@pytest.mark.long
def test_two_hundred_jobs_on_slurm_build_their_environment_once(site_lab, campus, closed_index):
    site_lab.overlay(bare_targets(campus))
    site_lab.code("""
        @step(packages=["shapes"], on="xe9640", calls_per_job=1)
        def where(n): return sys.prefix
        @flow
        def main(): return list({ref.value for ref in where.map(range(200)).result()})
    """)
    [prefix] = site_lab.run().result
    logs = site_lab.text("logs", "last").out
    assert logs.count("Installed 1 package") == 1
    assert prefix.endswith(".1/venv")


FIGURE = """
    import matplotlib.pyplot as plt
    import shapes
    @step(packages=["shapes==1.0"], on="xe7745")
    def old_areas(ctx, sides): return [shapes.area(int(side)) for side in ctx.path(sides).read_text().split()]
    @step(packages=["shapes>=2"], on="pods")
    def new_areas(ctx, sides): return [shapes.area(int(side)) for side in ctx.path(sides).read_text().split()]
    @step(packages="environment.yml", on="xe9640")
    def fit(ctx, old, new):
        script = f"cat(coef(lm(c{tuple(new.value)} ~ c{tuple(old.value)})), R.home())"
        *line, home = subprocess.check_output(["Rscript", "-e", script], text=True).split()
        assert "/environments/" in home
        return [round(float(number), 6) for number in line]
    @step(packages=["matplotlib"], on="gb10")
    def figure(ctx, old, line):
        plt.plot(old.value, [line.value[0] + line.value[1] * x for x in old.value])
        plt.savefig(ctx.out / "figure.png")
    @flow
    def main():
        old, new = old_areas.submit(source("sides.txt")), new_areas.submit(source("sides.txt"))
        line = fit(old, new)
        figure(old, line)
        return line.value
"""


@pytest.fixture
def mirrored_index(closed_index):
    if not (MIRROR / "python").exists():
        unavailable("As root: python -m infra.testbed.mirror")
    for wheel in (MIRROR / "wheels").iterdir():
        (closed_index.files / wheel.name).symlink_to(wheel)
    (closed_index.folder / "conda").symlink_to(MIRROR / "conda")
    return closed_index


@pytest.mark.long
def test_another_user_reproduces_a_figure_from_four_targets_with_the_bundle_alone(
    site_lab, pods, mirrored_index, tmp_path, monkeypatch
):
    lab = site_lab
    bare_pods = re.sub(r'python = "[^"]+"', f'python = "{BARE_PYTHON}"', kubernetes.target(pods))
    lab.overlay(bare_targets(pods, slurms_python=MIRROR / "python/bin/python3") + bare_pods)
    lab.write("sides.txt", "1 2 3 4")
    lab.write("environment.yml", "channels: [conda-forge]\ndependencies: [r-base]")
    lab.code(FIGURE)
    run = lab.run()
    assert run.result == [0.5, 1.0]
    assert {step["target"] for step in run.steps} == {"gb10", "xe7745", "xe9640", "pods"}
    assert lab.run().states == ["reused"] * 4

    # The libraries are upgraded, which changes the result, and then the folder is deleted.
    mirrored_index.add("shapes", "3.0", "def area(side): return 2 * side * side")
    assert lab.run("--upgrade-packages").result == [0.0, 2.0]
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(lab.folder)
    lab.folder.mkdir()
    lab.text("export", run.json["id"], "--format", "bundle", "--to", tmp_path / "bundle")
    subprocess.run(["chmod", "-R", "a+rX", tmp_path / "bundle"], check=True)

    # Someone who is no member has a fresh home, no site file and no index.
    mirrored_index.close()
    home = pods.home_of(users.OUTSIDER)
    monkeypatch.delenv("ARNO_SITE")
    monkeypatch.delenv("ARNO_PROJECT")
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    with people.acting_as(users.OUTSIDER, pods, ARNO_HOME=f"{home}/.arno"):
        lab.text("verify", tmp_path / "bundle")
        again = lab.text("rerun", tmp_path / "bundle")
        [made] = home.glob(".arno/bundles/*/results/figure/figure.png")
        assert made.read_bytes() == (tmp_path / "bundle/results/figure/figure.png").read_bytes()
    assert "The result holds." in again.out


@pytest.mark.long
def test_a_step_runs_in_the_python_that_conda_brings(lab, mirrored_index):
    lab.write("environment.yml", "dependencies:\n  - python=3.12\n  - pip:\n    - shapes==1.0")
    lab.code("""
        @step(packages="environment.yml")
        def versions():
            import shapes
            return [sys.version_info.minor, shapes.VERSION]
        @flow
        def main(): return versions().value
    """)
    assert lab.run().result == [12, "1.0"]
    assert lab.run().states == ["reused"]
