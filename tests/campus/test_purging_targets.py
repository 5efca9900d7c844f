"""A withdrawal is unfinished until each target that held a copy has deleted it."""

import os
import signal

import pytest

from infra.testbed.users import ADA, BEN, as_root
from support.group import bare_group as bare_group
from support.lab import holders, until
from support.withdrawing import word as word

FLOW = """
    import shutil
    @step
    def read(ctx, data):
        print((ctx.path(data) / "patient.txt").read_text())
        os.chmod(shutil.copy(ctx.path(data) / "patient.txt", ctx.out / "program"), 0o755)
    @step
    def run(ctx, program): ctx.path(program)
    @flow
    def main(): run(read(source("notes")))
    def say(data): print((data.path() / "patient.txt").read_text(), flush=True)
    @step
    def spread(ctx, data): ctx.map(say, [data])
    @flow
    def mapping(): spread(source("notes"))
    @flow
    def opening(): read(source("notes")).path()
"""


@pytest.fixture
def project(site_lab, word):
    """The words that name this test's project. The testbed also has those of all the earlier tests."""
    site_lab.code(FLOW)
    return "--project", site_lab.workspace.site.project


@as_root()
def on_ray_nodes(campus, word):
    return holders(campus.folder / "home/.arno", word) + holders(campus.folder / "ray/session_latest/logs", word)


def test_rays_nodes_delete_their_copies_and_what_was_printed(site_lab, on_campus, word, project):
    site_lab.arno("run", "flow.py:mapping", "--on", "spread=xe7745")
    assert on_ray_nodes(on_campus, word)
    assert site_lab.arno("withdraw", "notes/patient.txt", *project).json["targets"] == ["xe7745"]

    # While Ray does not answer, the withdrawal lists the copies there as left.
    site_lab.overlay('[targets.xe7745]\naddress = "http://127.0.0.1:9"')
    [left] = site_lab.arno("withdraw", "notes/patient.txt", "--yes", *project, expect=1).json["left"]
    assert left.startswith("The copies on xe7745: http://127.0.0.1:9 does not answer")
    assert on_ray_nodes(on_campus, word)

    # Once Ray answers, repeating the command deletes them.
    site_lab.overlay("")
    assert "Targets purged: xe7745" in site_lab.text("withdraw", "notes/patient.txt", "--yes", *project).out
    assert on_ray_nodes(on_campus, word) == []


@pytest.mark.long
def test_a_ray_node_that_is_down_leaves_the_withdrawal_unfinished(site_lab, on_campus, word, project):
    site_lab.run("--on", "read=xe7745", "--needs", "read.nodes=2")
    with as_root():
        on_campus.daemons.stop("ray-worker", signal.SIGTERM)
    try:
        until(lambda: on_campus._ray_nodes() == 1)
        [left] = site_lab.arno("withdraw", "notes/patient.txt", "--yes", *project, expect=1).json["left"]
        assert "only 1 of its 2 nodes answered" in left
    finally:
        with as_root():
            on_campus.start_ray()
    site_lab.text("withdraw", "notes/patient.txt", "--yes", *project)


@pytest.mark.long
def test_each_slurm_node_that_was_used_deletes_its_copies(site_lab, on_campus, word, project):
    cache = site_lab.folder.parent / "cache of a node"
    site_lab.overlay(f'[targets.xe9640]\ncache.folder = "{cache}"')
    site_lab.run("--on", "run=xe9640")
    assert holders(cache, word)
    assert site_lab.arno("withdraw", "notes/patient.txt", "--yes", *project).json["targets"] == ["xe9640"]
    assert holders(cache, word) == []


def test_the_cache_of_a_colleague_keeps_a_withdrawal_unfinished_until_they_have_purged_it(bare_group, campus, word):
    group = bare_group
    group.project = os.environ["ARNO_PROJECT"]
    with as_root():  # The store is S3, so that each user reads through a cache of their own.
        group.site.write_text(f'trusted_keys = "{group.store}/keys"\n{campus.site.read_text()}')
    group.trust_everyone()
    for name in (ADA, BEN):
        with group.acting(name) as lab:
            lab.write("notes/patient.txt", word)
            lab.code(FLOW)
            lab.arno("run", "flow.py:opening")
            assert holders(lab.home / "cache", word)

    with group.acting(BEN) as lab:
        answer = lab.arno("withdraw", "notes/patient.txt", "--yes", "--project", group.project, expect=1).json
        assert holders(lab.home / "cache", word) == []
    [left] = answer["left"]
    assert left.startswith(f"The copies in the cache of {ADA} on gb10. Ask {ADA} to run: arno withdraw")
    with group.acting(ADA) as lab:
        assert lab.arno(*left.partition("to run: arno ")[2].split()).json["erased"]
        assert holders(lab.home / "cache", word) == []
