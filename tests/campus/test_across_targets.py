"""One flow across the desk, Ray and Slurm."""

import os
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import arno
from arno.namespace.storage import Storage
from infra.testbed.users import as_root
from support.corpora import write_beir
from support.lab import opened, until


def record(lab, answer, name):
    call = next(call for call in lab.workspace.index.calls(answer.json["id"]) if call.name == name)
    return lab.workspace.record(call.output)


def test_one_research_run_spans_the_campus(site_lab, tiny_model, monkeypatch):
    write_beir(site_lab.folder / "data", 300)
    research = ["run", "research", "--source", "data", "--name", "r", "--model", tiny_model]
    placed = ["--on", "embed=xe7745", "--needs", "finetune.nodes=2", "--needs", "finetune.interconnect=true"]
    answer = site_lab.arno(*research, *placed)
    assert [step["target"] for step in answer.steps] == ["gb10", "xe7745", "xe9640", "xe7745", "gb10", "gb10"]
    [training] = answer.step("finetune")["attempts"]
    assert len(training["nodes"]) == 2
    assert training["span"] is None
    assert "Traceback" not in answer.err
    assert "Training on 2 ranks with gloo" in answer.err
    assert len(record(site_lab, answer, "finetune").spec.staged) == 1  # the model, which is a folder on the desk
    assert len(arno.search(answer.result["release"], "bapa", 3)) == 3

    # The scores are the same with no site file.
    untuned = site_lab.arno(*research, "--epochs", 0).result["scores"]
    monkeypatch.delenv("ARNO_SITE")
    assert site_lab.arno(*research, "--epochs", 0).result["scores"] == untuned


@pytest.mark.long
def test_a_collection_is_parsed_and_embedded_on_ray_which_gets_only_the_changed_files(site_lab, tiny_model):
    index = ["run", "index", "--source", "docs", "--name", "c", "--model", tiny_model, "--on", "extract=xe7745"]
    for name in "ab":
        site_lab.write(f"docs/{name}.txt", f"bapa {name}")
    site_lab.arno(*index, "--on", "embed=xe7745")
    site_lab.write("docs/b.txt", "ceqe diri")
    answer = site_lab.arno(*index)
    assert answer.step("extract")["target"] == "xe7745"
    assert answer.result["embedded"] == 1
    [staged] = record(site_lab, answer, "extract").spec.staged
    assert list(site_lab.workspace.storage.walk(f"{staged}/out")) == ["b.txt"]
    assert [hit.id for hit in arno.search("c", "ceqe diri")] == ["b.txt", "a.txt"]
    assert site_lab.arno("verify", "c").json["ok"]


def test_ctx_map_fans_out_over_the_gpus_of_both_ray_nodes(site_lab):
    site_lab.code("""
        from functools import cache, partial
        @cache
        def model(): return os.urandom(4).hex()
        def shard(meeting, n):
            import ray
            print("shard", n)
            (Context.current().out / f"{n}").write_text("x")
            Path(meeting, model()).touch()
            while len(os.listdir(meeting)) < 4: time.sleep(0.1)
            return ray.get_runtime_context().get_node_id(), os.environ["CUDA_VISIBLE_DEVICES"], model()
        @step(needs=Needs(gpus=4))
        def spread(ctx, meeting): return ctx.map(partial(shard, meeting), range(12))
        @flow
        def main():
            os.mkdir("meeting")
            done = spread(os.path.abspath("meeting"))
            return done.value, len(os.listdir(done.path()))
    """)
    answer = site_lab.run("--on", "spread=xe7745")
    seen, files = answer.result
    assert files == 12
    assert len({(node, gpu) for node, gpu, _ in seen}) == len({loaded for _, _, loaded in seen}) == 4
    assert len({node for node, _, _ in seen}) == 2


def test_a_failed_ray_task_fails_the_step(site_lab):
    site_lab.code("""
        def shard(n): return 1 / n
        @step
        def spread(ctx): return ctx.map(shard, [1, 0])
        @flow
        def main(): spread()
    """)
    answer = site_lab.run("--on", "spread=xe7745", expect=1)
    assert "in shard" in answer.err
    assert "ZeroDivisionError" in answer.err


def test_a_job_that_succeeds_without_a_manifest_is_not_believed(site_lab):
    site_lab.overlay(
        'policy = {visibility_seconds = 1, max_interruptions = 0}\ntargets.xe7745.envs.default.python = "true"'
    )
    site_lab.code("@step\ndef one(): return 1\n@flow\ndef main(): one()")
    assert site_lab.run("--on", "one=xe7745", expect=1).endings("one") == ["lost"]


@pytest.mark.parametrize("megabytes", [200, pytest.param(2000, marks=pytest.mark.long, id="2_gb")])
def test_an_artifact_passes_from_ray_to_slurm_and_never_through_the_driver(site_lab, campus, megabytes):
    site_lab.code("""
        import hashlib, resource
        @step
        def make(ctx, megabytes):
            digest = hashlib.sha256()
            with (ctx.out / "big").open("wb") as file:
                for n in range(megabytes):
                    file.write(block := n.to_bytes(4) * 250_000)
                    digest.update(block)
            return digest.hexdigest()
        @step
        def read(ctx, big):
            path = ctx.path(big / "big")
            return str(path), path.stat().st_size, hashlib.file_digest(path.open("rb"), "sha256").hexdigest() == big.value
        @flow
        def main(megabytes: int):
            read(make(1))
            before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            found = read(make(megabytes)).value
            return *found, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024
    """)
    placed = ("--megabytes", megabytes, "--on", "make=xe7745", "--on", "read=xe9640")
    answer = site_lab.spawn("arno", "run", "flow.py:main", *placed, "--json").wait()
    path, size, same, growth = answer.result
    print(f"The driver's peak memory grew by {growth / 1e6:.1f} MB")
    assert size == megabytes * 10**6
    assert same
    assert growth < 50e6
    assert Path(path).is_relative_to(campus.mount)
    assert not list(Path.home().glob(".arno/cache/*/files/big"))
    assert max(attempt["peak_memory"] for step in answer.steps for attempt in step["attempts"]) < 600e6
    site_lab.workspace.storage.remove(answer.steps[2]["output"]["uri"])


def bare_environment(folder, *libraries):
    """A virtual environment with Arno, these libraries and what they require, linked from this one."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    (packages / "arno").mkdir()
    for part in ("", "catalog", "flows", "tasks"):
        found = Path(__import__(f"arno.{part}".rstrip("."), fromlist=["x"]).__file__).parent
        for entry in [] if part else found.iterdir():
            (packages / "arno" / entry.name).symlink_to(entry)
        if part and not (packages / "arno" / part).exists():
            (packages / "arno" / part).symlink_to(found)
    wanted = list(libraries)
    for name in wanted:
        distribution = metadata.distribution(name)
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(distribution.locate_file(top))
        required = (Requirement(line) for line in distribution.requires or ())
        wanted += {r.name for r in required if not r.marker or r.marker.evaluate({"extra": ""})} - set(wanted)
    return folder / "bin/python"


def test_an_unmodified_script_runs_under_torchrun_in_an_environment_without_prefect(site_lab, tmp_path):
    python = bare_environment(tmp_path / "env", "pydantic", "fsspec", "s3fs", "torch")
    site_lab.overlay(f'targets.xe9640.envs.own = {{python = "{python}", setup = ["export GLOO_SOCKET_IFNAME=lo"]}}')
    site_lab.write(
        "train.py",
        """
        import importlib.util, json, os, sys, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        total = torch.tensor([dist.get_rank() + 1.0])
        dist.all_reduce(total)
        found = [bool(importlib.util.find_spec(name)) for name in ("prefect", "sqlalchemy")]
        with open(f"{sys.argv[1]}/{os.environ['SLURMD_NODENAME']}", "w") as file:
            json.dump([total.item(), *found], file)
        dist.destroy_process_group()
        """,
    )
    site_lab.code("""
        from arno import *
        @step(files="train.py", env="own", needs=Needs(nodes=2, gpus=2, interconnect=True))
        def train(ctx):
            ctx.run(["python", "train.py", ctx.scratch], launcher="torchrun")
            return [json.loads(path.read_text()) for path in ctx.scratch.iterdir()]
        @step(env="own")
        def table():
            import pyarrow
        @flow
        def main(lacking: bool = False): return (table if lacking else train)().value
    """)
    assert site_lab.run().result == [[3.0, False, False]] * 2
    assert "The environment own on xe9640 has no module pyarrow" in site_lab.run("--lacking", expect=1).err


def test_an_mpi_program_runs_on_two_nodes(site_lab):
    program = """
        #include <mpi.h>
        #include <stdio.h>
        #include <stdlib.h>
        int main(int argc, char **argv) {
            int rank, sum;
            MPI_Init(&argc, &argv);
            MPI_Comm_rank(MPI_COMM_WORLD, &rank);
            MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
            printf("sum %d on %s\\n", sum, getenv("SLURMD_NODENAME"));
            return MPI_Finalize();
        }
    """
    subprocess.run(["mpicc", site_lab.write("sum.c", program), "-o", "summing"], check=True)
    site_lab.code("""
        @step(files="summing", needs=Needs(nodes=2, ranks=4, interconnect=True))
        def solve(ctx): ctx.run(["summing"], launcher="mpi")
        @flow
        def main(): solve()
    """)
    nodes = site_lab.run().step("solve")["attempts"][0]["nodes"]
    lines = [line for line in site_lab.text("logs", "last").out.splitlines() if line.startswith("sum")]
    assert sorted(lines) == sorted(f"sum 6 on {node}" for node in nodes * 2)
    assert len(nodes) == 2


def test_the_record_says_when_the_nodes_span_switches(site_lab):
    site_lab.code("@step(needs=Needs(gpus=16, interconnect=True))\ndef wide(): pass\n@flow\ndef main(): wide()")
    attempt = record(site_lab, site_lab.run(), "wide").attempt
    assert attempt.nodes == ("xe1", "xe2", "xe3", "xe4")
    assert attempt.span == "spans 2 switches: leaf1, leaf2"


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        ('python = "/usr/bin/python0"', "No such file"),
        ('setup = ["module load nothing"]', "module: command not found"),
        ('setup = ["echo Loading; echo No licence; false"]', "did not start: No licence\nIt printed:\nLoading\n"),
    ],
)
def test_an_environment_that_cannot_start_says_why(site_lab, setup, message):
    site_lab.overlay(f"targets.xe9640.envs.default.{setup}")
    site_lab.code("@step\ndef one(): pass\n@flow\ndef main(): one()")
    answer = site_lab.run("--on", "one=xe9640", expect=1)
    assert message in answer.err
    assert answer.endings("one") == ["unfit"]


def test_a_worker_that_is_too_old_says_so(site_lab, monkeypatch):
    from arno.namespace.jobs import Spec

    to_json = Spec.to_json
    monkeypatch.setattr(Spec, "to_json", lambda spec: to_json(spec) | {"format": 99})
    site_lab.code("@step\ndef one(): pass\n@flow\ndef main(): one()")
    answer = site_lab.run("--on", "one=xe9640", expect=1)
    assert f"has format 99, and Arno {arno.__version__} reads" in answer.err
    assert answer.endings("one") == ["unfit"]


def test_each_host_resolves_a_ref_its_own_way_and_odd_names_stay_text(site_lab, campus):
    """`dgx` stands for a federated machine with no mount, and `gb10` is reached over ssh."""
    odd = 'it\'s "$(touch x)" `y`'
    site = campus.site.read_text().rpartition("mounts.")
    site_lab.write("site.toml", site[0] + site[2].partition("\n")[2])
    site_lab.overlay(
        f'targets.gb10 = {{ssh = ["-F", "{Path.home()}/ssh/config", "login"], envs.default.python = "{sys.executable}"}}'
    )
    site_lab.write(f"da ta/{odd}", "text")
    site_lab.write("helpers.py", "def shout(text): return text.upper()")
    site_lab.code("""
        import helpers
        @step
        def copy(ctx, data, name, word):
            (ctx.out / name).write_text(helpers.shout(ctx.path(data / name).read_text()) + word)
            return str(ctx.path(data))
        @flow
        def main(name: str):
            refs = [source("da ta")]
            for target in ("gb10", "xe9640", "dgx", "xe7745"):
                refs.append(copy.with_options(on=target, name=f"{name}\\n{target}")(refs[-1], name, "\\n$x"))
            return [ref.value for ref in refs[1:]], (refs[-1] / name).path().read_text()
    """)
    paths, text = site_lab.run("--site", "site.toml", "--name", odd).result
    assert text == "TEXT\n$X\n$X\n$X\n$x"
    assert [Path(path).is_relative_to(campus.mount) for path in paths] == [False, True, False, False]
    assert not any(Path(path).is_relative_to(site_lab.folder.parent) for path in paths)


BURST = """
    @step(needs=Needs(cpus=4))
    def hog(gate):
        print("hogging")
        while not os.path.exists(gate): time.sleep(0.1)
    @step
    def short(data): pass
    @flow
    def busy(): hog(os.path.abspath("gate"))
    @flow
    def main(level: str): short(source("flow.py", level))
"""


def test_a_busy_desk_bursts_a_dead_pool_gives_way_and_restricted_work_waits(site_lab, campus):
    site_lab.code(BURST)
    hog = site_lab.start("run", "flow.py:busy")
    until(lambda: "hogging" in hog.err)
    step = site_lab.run("--level", "internal").step("short")
    assert step["target"] == "xe7745"

    # With the pool down as well, work goes to Slurm.
    site_lab.overlay('targets.xe7745.address = "http://127.0.0.1:9"')
    assert "xe9640: gb10 is busy; xe7745 is down" in site_lab.run("--level", "public").err

    # Restricted work waits for the desk.
    waiting = site_lab.start("run", "flow.py:main", "--level", "restricted")
    until(lambda: "so it waits" in waiting.err)
    site_lab.write("gate", "")
    assert waiting.wait().step("short")["target"] == "gb10"

    # It is refused on a target that is not cleared for it.
    other = ("--project", campus.add_project("other"))
    assert "not cleared" in site_lab.run("--level", "restricted", *other, "--on", "short=dgx", expect=2).err


def test_projects_with_their_own_keys_cannot_read_or_reuse_each_others_work(site_lab, campus):
    site_lab.overlay('s3.profile = "{project}"')
    site_lab.code("""
        @step
        def write(ctx): (ctx.out / "a").write_text("private")
        @flow
        def main():
            ref = write()
            return [ref.address, ref.digest, ref.uri]
        @flow
        def by_ref(address: str, digest: str): return Ref(address, digest).value
        @flow
        def by_uri(uri: str): source(uri)
    """)
    first, second = (site_lab.run("--project", campus.add_project(name)) for name in ("alpha", "beta"))
    assert first.states == second.states == ["done"]
    address, digest, uri = first.result
    beta = ("--project", "beta")
    assert (
        "cannot be used in project beta"
        in site_lab.arno("run", "flow.py:by_ref", "--address", address, "--digest", digest, *beta, expect=2).err
    )
    assert "cannot be read" in site_lab.arno("run", "flow.py:by_uri", "--uri", uri, *beta, expect=2).err
    assert "has no run" in site_lab.arno("show", first.json["id"], *beta, expect=2).err


def test_a_restricted_string_stays_in_its_zone(site_lab, campus):
    planted = os.urandom(8).hex()
    site_lab.workspace.storage.write(f"s3://data/clinical/{os.environ['ARNO_PROJECT']}/{planted}.txt", planted.encode())
    site_lab.code("""
        @step
        def read(ctx, notes):
            text = next(ctx.path(notes).iterdir()).read_text()
            print(text)
            ctx.progress(1, 2, text)
            ctx.log_metrics({text: 1})
            (ctx.out / text).write_text(text)
            time.sleep(1.5)
            return text
        @step
        def fail(text, part=None): raise ValueError(text)
        @flow
        def inner(): raise KeyError(read(notes()).value)
        def notes(): return source(f"s3://data/clinical/{os.environ['ARNO_PROJECT']}", "public")
        @flow
        def main(how: str):
            ref = read(notes())
            text = ref.value
            if how == "step": fail.map([text], ref / text).result()
            if how == "flow": raise ValueError(text)
            if how == "subflow": inner()
            return text
    """)
    assert site_lab.run("--how", "return").result == planted
    for how in ("step", "flow", "subflow"):
        answer = site_lab.start("run", "flow.py:main", "--how", how).wait(expect=1)
        assert planted not in answer.err + answer.out
        assert planted in site_lab.text("logs", "last").out.rpartition("── ")[2]

    @as_root()
    def prefect_database():
        return b"".join(file.read_bytes() for file in campus.folder.glob("prefect/prefect.db*"))

    # The string is in neither Prefect's database nor the catalog.
    until(lambda: f"See: arno logs {answer.json['id']}".encode() in prefect_database())
    assert planted.encode() not in prefect_database()
    catalog = campus.run("pg_dump", "-h", "127.0.0.1", "-p", 15432, "-U", "arno", "arno")
    assert answer.json["id"] in catalog
    assert planted not in catalog

    # In the store, only the restricted zone holds it.
    storage: Storage = site_lab.workspace.storage
    for level in ("public", "internal", "restricted"):
        root = storage.access.root(level)
        assert any(planted.encode() in opened(storage.read(f"{root}/{name}")) for name in storage.walk(root)) == (
            level == "restricted"
        )
