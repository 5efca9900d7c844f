"""`arno rerun` says only what it has checked, and an honest rerun holds."""

import contextvars
import json
import sys
import time

import pytest
from prefect import get_client

from arno import ArnoError
from arno.engine.reruns.library_changes import LibraryChanges
from arno.namespace.jobs import Image
from support.indexing import index as index
from support.indexing import sentence
from support.lab import _own_process_state
from support.word_count import verdicts

# The step stores a script's two streams under the names that `arno exec` gives them.
PRINTING = """
    @step(files=["score.py"])
    def score(ctx):
        with open(ctx.out / "arno-stdout.log", "wb") as out, open(ctx.out / "arno-stderr.log", "wb") as err:
            subprocess.run([sys.executable, "score.py"], stdout=out, stderr=err, check=True)
    @flow
    def main(): score()
"""
SCORE = """
    import logging, os, random, sys, time
    from tqdm import tqdm
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level="INFO", stream=sys.stdout)
    start = time.time()
    for _ in tqdm(range(2), mininterval=0.01):
        for _ in tqdm(range(20), mininterval=0.01, leave=False):
            time.sleep(random.random() / 100)
    logging.info("took %.4fs", time.time() - start)
    print("accuracy", 0.4902 if os.path.exists("{marker}") else 0.5217)
"""
PLOT = """
    import gzip, time
    import matplotlib.pyplot as plt, numpy as np
    plt.plot([1, 2, 3], "o-")
    plt.title("Loss")
    for suffix in ("pdf", "svg", "png", "eps"):
        plt.savefig(f"loss.{suffix}")
    np.savez("weights.npz", w=np.ones(3))
    with gzip.open("table.csv.gz", "wt") as table:
        table.write("2020-01-01,3\\n")
"""
HYDRA_APP = """
    import logging, sys
    import hydra
    from hydra.core.hydra_config import HydraConfig

    @hydra.main(version_base=None, config_path="conf", config_name="config")
    def main(config):
        folder = HydraConfig.get().runtime.output_dir
        logging.getLogger("app").info("accuracy %s, kept in %s", config.rate / 2, folder)
        open(f"{folder}/score.txt", "w").write(str(config.rate / 2))

    main()
"""
DRAWING = """
    @step
    def draw(ctx, data=None):
        (ctx.out / "same.txt").write_text("same")
        (ctx.out / "PLANTED-name.txt").write_text(f"PLANTED {os.urandom(8).hex()}")
        (ctx.out / "PLANTED.log").write_text(f"at {time.time()}")
    @flow
    def main(sensitivity: str = "internal"): draw(source("data", sensitivity))
"""


@pytest.fixture
def drawing(lab):
    lab.code(DRAWING)
    lab.write("data/a.txt", "a")
    return lab


def through_prefect(lab, **fields):
    """Call the deployment's flow. Return its error, and all that its page holds."""
    from prefect.client.schemas.filters import FlowRunFilter

    from arno.flows.rerun_flow import rerun

    with _own_process_state(lab.folder.parent):
        state = contextvars.copy_context().run(rerun, return_state=True, **fields)
    with get_client(sync_client=True) as client:
        artifacts = client.read_artifacts(flow_run_filter=FlowRunFilter(id={"any_": [state.state_details.flow_run_id]}))
    error = state.result(raise_on_failure=False) if state.is_failed() else None
    return error, json.dumps([state.message, *(artifact.data for artifact in artifacts)]).replace("\\", "")


def test_a_printed_score_that_changes_is_different_and_both_lines_are_quoted(lab):
    lab.code(PRINTING)
    lab.write("score.py", SCORE.format(marker=lab.home / "changed"))
    lab.run()
    (lab.home / "changed").touch()
    again = lab.text("rerun", "last", expect=1)
    assert "score: arno-stdout.log, line 2 was 'accuracy 0.5217', and is 'accuracy 0.4902'" in again.out
    assert "holds" not in again.out


def test_progress_bars_dates_and_timings_are_set_aside_and_named(lab):
    lab.code(PRINTING)
    lab.write("score.py", SCORE.format(marker=lab.home / "changed"))
    lab.run()
    again = lab.arno("rerun", "last")
    assert verdicts(again) == ["equivalent"]
    assert again.json["conclusion"] == "The result holds."
    assert again.steps[0]["set_aside"]["progress bars"] == ["arno-stderr.log"]
    assert again.steps[0]["set_aside"]["the date of the run"] == ["arno-stdout.log"]
    assert "arno-stdout.log" in again.steps[0]["set_aside"]["timings"]


def test_a_command_that_prints_another_number_never_holds(lab):
    lab.write("draw.py", "import random; print(random.random())")
    lab.text("exec", "--", "python", "draw.py")
    again = lab.arno("rerun", "last", expect=1)
    assert verdicts(again) == ["different"]
    assert not again.json["holds"]


def test_a_command_whose_record_lacks_what_it_printed_says_so(lab):
    lab.code("""
        @step
        def command(ctx):
            print(os.urandom(4).hex())
            (ctx.out / "a.txt").write_text("same")
        @flow(name="exec")
        def main(command_line: str = "python draw.py"): command()
    """)
    lab.run()
    again = lab.text("rerun", "last")
    assert "The record does not hold what command printed." in again.out
    assert again.out.endswith("What was compared holds.\n")


def test_a_call_with_no_value_and_no_file_is_unchecked(lab):
    lab.code("@step\ndef quiet(): pass\n@flow\ndef main(): quiet()")
    lab.run()
    again = lab.arno("rerun", "last", expect=1)
    assert verdicts(again) == ["unchecked"]
    assert again.json["holds"] is None
    assert again.json["divergence"] is None
    assert again.json["conclusion"].startswith("Nothing was compared")


def test_an_unchecked_call_is_named_beside_those_that_hold(lab):
    lab.code("@step\ndef one(): return 1\n@step\ndef quiet(): pass\n@flow\ndef main(): one(); quiet()")
    first = lab.run()
    again = lab.text("rerun", "last")
    assert again.out.endswith("There was no value and no file to compare for quiet.\nWhat was compared holds.\n")

    assert lab.arno("rerun", first.json["id"], "--from", "quiet", expect=1).json["holds"] is None


def test_a_quiet_index_run_points_to_the_run_that_built_the_release(lab, index):
    lab.write("docs/a.txt", sentence(1))
    built = index().json["id"]
    quiet = index()
    assert quiet.steps == []

    again = lab.arno("rerun", quiet.json["id"], expect=1)
    assert again.json["holds"] is None
    assert again.json["built_by"] == [{"release": "c@1", "run": built}]
    shown = lab.text("rerun", quiet.json["id"], expect=1)
    assert f"Nothing was compared, since the run called no step. c@1 was built by run {built}" in shown.out
    assert "No library" not in shown.err

    # A rerun through Prefect points to the same run.
    error, page = through_prefect(lab, run=quiet.json["id"])
    assert isinstance(error, ArnoError)
    assert f"arno rerun {built}" in page


@pytest.mark.slow
def test_a_library_that_changed_in_a_named_environment_is_named(lab, tmp_path):
    packages = tmp_path / "site-packages"
    (packages / "plotting-3.11.dist-info").mkdir(parents=True)
    (packages / "plotting.py").touch()
    lab.overlay(f"""
        [targets.local]
        kind = "process"
        cpus = 1
        memory = "1GB"
        envs.plots.python = "{sys.executable}"
        envs.plots.setup = ["export PYTHONPATH={packages}"]
    """)
    lab.code("@step(env='plots')\ndef plot():\n    import plotting\n    return 1\n@flow\ndef main(): plot()")
    first = lab.run().json["id"]
    assert "No library differs." in lab.text("rerun", first).err

    # A library with another version is named, with both versions.
    (packages / "plotting-3.11.dist-info").rename(packages / "plotting-3.9.dist-info")
    again = lab.arno("rerun", first)
    assert again.json["libraries"] == [{"name": "plotting", "recorded": "3.11", "now": "3.9"}]
    assert "plotting was 3.11, and is now 3.9" in again.err
    assert "No library" not in again.err

    # A library whose version cannot be found is listed as unmatched.
    (packages / "plotting-3.9.dist-info").rmdir()
    again = lab.arno("rerun", first)
    assert again.json["unmatched_libraries"] == ["plotting"]
    assert "No library differs" not in again.err


def test_another_image_is_named_like_a_library(drawing):
    [call] = drawing.workspace.index.calls(drawing.run().json["id"])
    bare = drawing.workspace.record(call.output)
    image = Image(pinned="lab/plots@sha256:ab", listed="lab/plots@sha256:cd")
    contained = bare.model_copy(update={"spec": bare.spec.model_copy(update={"image": image})})
    libraries = LibraryChanges.between([(contained, bare)])
    assert libraries.differences() == ["image was lab/plots@sha256:ab, and is now none"]
    assert libraries.reassurance() == ""


def test_figures_and_archives_that_were_saved_again_are_equivalent(lab):
    import matplotlib.font_manager  # noqa: F401  # it builds its cache, and may say so, only once

    lab.write("plot.py", PLOT)
    lab.text("exec", "--", "python", "plot.py")
    time.sleep(1)
    again = lab.text("rerun", "last")
    assert "equivalent" in again.out
    assert "Set aside: when and with what it was saved (plot: loss.pdf, plot: loss.svg)" in again.out
    assert again.out.endswith("The result holds.\n")


@pytest.mark.parametrize("words", [(), ("--multirun", "rate=1,2")])
def test_the_dated_folder_of_hydra_is_equivalent(lab, words):
    lab.write("app.py", HYDRA_APP)
    lab.write("conf/config.yaml", "rate: 1")
    lab.text("exec", "--files", "conf", "--", "python", "app.py", *words)
    time.sleep(1)
    again = lab.arno("rerun", "last")
    assert verdicts(again) == ["equivalent"]
    assert any(name.endswith("/score.txt") for name in again.steps[0]["set_aside"]["the date of the run in the name"])


def test_a_score_that_changes_in_the_dated_folder_of_hydra_is_different(lab):
    lab.write("app.py", HYDRA_APP.replace("str(config.rate / 2)", "str(__import__('random').getrandbits(60))"))
    lab.write("conf/config.yaml", "rate: 1")
    lab.text("exec", "--files", "conf", "--", "python", "app.py")
    assert "/score.txt, line 1 was" in lab.arno("rerun", "last", expect=1).json["divergence"]


def test_files_can_be_left_out_and_are_named(drawing):
    first = drawing.run().json["id"]
    assert verdicts(drawing.arno("rerun", first, expect=1)) == ["different"]

    again = drawing.text("rerun", first, "--ignore", "*-name.txt")
    assert again.out.endswith("Left out, as you asked: PLANTED-name.txt\nWhat was compared holds.\n")

    everything = drawing.arno("rerun", first, "--ignore", "*.txt", "--ignore", "*.log", expect=1)
    assert verdicts(everything) == ["unchecked"]
    assert everything.steps[0]["left_out"] == ["PLANTED-name.txt", "PLANTED.log", "same.txt"]

    assert "A pattern cannot be read" in drawing.text("rerun", first, "--ignore", "a\\", expect=2).err


def test_the_deployment_quotes_a_divergence_and_leaves_files_out(drawing):
    first = drawing.run().json["id"]
    error, page = through_prefect(drawing, run=first)
    assert "The first divergence is in draw" in str(error)
    assert "PLANTED-name.txt, line 1 was" in page

    error, page = through_prefect(drawing, run=first, ignore=["*-name.txt"])
    assert error is None
    assert "Left out, as you asked: PLANTED-name.txt" in page


@pytest.mark.parametrize(("ignore", "verdict"), [([], "different"), (["*-name.txt"], "equivalent")])
def test_no_restricted_line_or_name_reaches_prefect(drawing, ignore, verdict):
    first = drawing.run("--sensitivity", "restricted").json["id"]
    _, page = through_prefect(drawing, run=first, ignore=ignore)
    assert verdict in page
    assert "PLANTED" not in page
