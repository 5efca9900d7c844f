"""What a step reads and starts without declaring it: a change there computes it again, and nothing else does."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from arno.worker.observing import file_states
from support.lab import holders


@pytest.fixture
def outside(lab):
    """A folder that is neither the project's nor Arno's."""
    (folder := lab.folder.parent / "outside").mkdir()
    return folder


def one_step(lab, body, decorator="@step", header=""):
    """Write a flow whose only step has this body. It takes `outside`, the path of that folder as text."""
    lines = "\n".join(f"    {line}" for line in body.splitlines())
    outside = str(lab.folder.parent / "outside")
    lab.code(
        f"{header}\n{decorator}\ndef work(ctx, outside):\n{lines}\n@flow\ndef main(): return work({outside!r}).value\n"
    )


def assert_follows(lab, first, change, second):
    """Assert that the flow gives `first`, reuses that, and gives `second` after the change. Return that last run."""
    assert lab.run().result == first
    assert lab.run().states == ["reused"]
    change()
    answer = lab.run()
    assert answer.result == second
    assert answer.states == ["done"]
    return answer


def write_program(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def test_a_file_that_is_opened_by_its_path_counts_and_is_shown(lab, outside):
    (outside / "a").write_text("one")
    one_step(lab, "return open(f'{outside}/a').read()")
    first = lab.run().json["id"]
    (outside / "a").write_text("two")
    assert f"{outside}/a changed" in lab.text("plan", "flow.py").out.replace("\n", "")
    second = lab.run()
    assert second.result == "two"
    assert f"is computed again: {outside}/a changed" in second.err
    assert f"read {outside}/a" in lab.text("lineage", "last").out
    differences = lab.arno("diff", first, "last").json["differences"]
    assert [each["name"] for each in differences if each["kind"] == "found"] == [f"{outside}/a"]


def test_an_earlier_state_of_a_file_finds_its_earlier_result(lab, outside):
    one_step(lab, "return open(f'{outside}/a').read()")
    answers = []
    for text in ("one", "two", "one"):
        (outside / "a").write_text(text)
        answers.append(lab.run())
    assert [answer.result for answer in answers] == ["one", "two", "one"]
    assert answers[2].states == ["reused"]


def test_a_parquet_file_that_arrow_reads_counts(lab, outside):
    import pyarrow as pa
    import pyarrow.parquet as pq

    def write(number):
        pq.write_table(pa.table({"x": [number]}), outside / "t.parquet")

    write(1)
    one_step(lab, "import pyarrow.parquet as pq\nreturn pq.read_table(f'{outside}/t.parquet')['x'].to_pylist()")
    assert_follows(lab, [1], lambda: write(2), [2])


def test_a_listed_folder_counts_by_its_names(lab, outside):
    (outside / "a").write_text("")
    one_step(lab, "return sorted(os.listdir(outside))")
    lab.run()
    (outside / "a").write_text("edited")
    assert_follows(lab, ["a"], (outside / "b").touch, ["a", "b"])


def test_a_file_that_was_absent_counts_when_it_appears(lab, outside):
    one_step(lab, "return os.path.exists(f'{outside}/option')")
    assert_follows(lab, False, (outside / "option").touch, True)


def test_a_size_counts_though_the_file_is_not_read(lab, outside):
    (outside / "a").write_text("1")
    one_step(lab, "return os.path.getsize(f'{outside}/a')")
    assert_follows(lab, 1, lambda: (outside / "a").write_text("12"), 2)


def test_a_link_that_is_pointed_elsewhere_counts(lab, outside):
    for name in "ab":
        (outside / name).write_text(name)
    (outside / "latest").symlink_to("a")

    def point():
        (outside / "latest").unlink()
        (outside / "latest").symlink_to("b")

    one_step(lab, "return open(f'{outside}/latest').read()")
    assert_follows(lab, "a", point, "b")


def test_a_step_finds_the_files_beside_it_and_cannot_change_them(lab):
    lab.write("config.json", '{"data": "data/a.txt"}')
    lab.write("data/a.txt", "one")
    one_step(lab, "text = open(json.load(open('config.json'))['data']).read()\nopen('config.json', 'w')\nreturn text")
    assert_follows(lab, "one", lambda: lab.write("data/a.txt", "two"), "two")
    assert "data/a.txt" in Path("config.json").read_text()


def test_temporary_files_caches_and_the_systems_own_do_not_count(lab, outside):
    (outside / ".cache").mkdir()
    one_step(
        lab,
        "import tempfile\n"
        "with tempfile.TemporaryDirectory() as folder:\n"
        "    os.path.exists(f'{folder}/a'), Path(folder, 'a').write_text('x'), open(f'{folder}/a').read()\n"
        "cache = Path(outside, '.cache/hits')\n"
        "cache.write_text(cache.read_text() + '.' if cache.exists() else '')\n"
        "open('/proc/uptime').read(), open('/etc/passwd').read()",
    )
    lab.run()
    (outside / ".cache/hits").write_text("changed")
    assert lab.run().states == ["reused"]
    [node] = lab.arno("lineage", "last").json["nodes"]
    assert [each for each in node["details"]["found"] if each["kind"] in ("file", "presence", "metadata")] == []


def test_a_file_that_changes_while_the_step_runs_keeps_the_result_from_being_reused(lab, outside):
    (outside / "count").write_text("1")
    one_step(lab, "file = Path(outside, 'count')\nfile.write_text(text := file.read_text() + '1')\nreturn text")
    assert f"will not be reused: {outside}/count changed while it ran" in lab.run().err
    assert lab.run().result == "111"


def test_a_large_file_is_not_hashed_again_while_its_stamp_holds(tmp_path, monkeypatch):
    (file := tmp_path / "large").write_bytes(bytes(2_000_000))
    monkeypatch.setattr(time, "time_ns", lambda: 2**62)
    digests = file_states.Digests(tmp_path / "digests")
    first = digests.of(str(file), status := file.stat())
    file.write_bytes(b"1" * 2_000_000)
    assert digests.of(str(file), status) == first
    assert digests.of(str(file), file.stat()) != first


@pytest.mark.parametrize(
    "read",
    [
        "os.environ.get('SEED')",
        "os.getenv('SE' + 'ed'.upper())",
        "subprocess.check_output('echo $SEED', shell=True, text=True).strip() or None",
        "{name: value for name, value in os.environ.items() if name.startswith('SEE' 'D')}.get('SEED')",
    ],
)
def test_a_variable_counts_however_the_step_names_it(lab, monkeypatch, read):
    one_step(lab, f"return {read}")
    assert_follows(lab, None, lambda: monkeypatch.setenv("SEED", "1"), "1")
    assert_follows(lab, "1", lambda: monkeypatch.setenv("SEED", "2"), "2")


def test_a_copy_of_the_environment_names_no_variable(lab, monkeypatch):
    monkeypatch.setenv("UNRELATED", "PLANTED")
    one_step(lab, "return len({**os.environ, **dict(os.environ), **os.environ.copy()}) > 0")
    lab.run()
    monkeypatch.setenv("UNRELATED", "other")
    assert lab.run().states == ["reused"]
    assert holders(lab.home) == []


def test_a_secret_is_neither_recorded_nor_compared(lab, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "PLANTED")
    one_step(lab, "return len(os.environ['SERVICE_TOKEN'])")
    assert lab.run().result == 7
    monkeypatch.setenv("SERVICE_TOKEN", "renewed")
    assert lab.run().states == ["reused"]
    assert holders(lab.home) == []


def test_a_rerun_gets_the_recorded_variables(lab, monkeypatch):
    monkeypatch.setenv("SEED", "1")
    one_step(lab, "return [os.getenv('SEED'), os.getenv('MODE')]")
    lab.run()
    monkeypatch.setenv("SEED", "2")
    monkeypatch.setenv("MODE", "fast")
    assert [step["verdict"] for step in lab.arno("rerun", "last").steps] == ["identical"]


def test_a_rerun_says_which_found_file_has_changed(lab, outside):
    (outside / "a").write_text("one")
    one_step(lab, "return open(f'{outside}/a').read()")
    lab.run()
    (outside / "a").write_text("two")
    assert f"does not find what the recorded run found: {outside}/a changed" in lab.arno("rerun", "last", expect=1).err


def test_a_program_on_the_path_counts_by_its_contents_and_by_what_comes_before_it(lab, outside, monkeypatch):
    write_program(outside / "bin/tool", "echo one")
    monkeypatch.setenv("PATH", f"{outside}/bin:{os.environ['PATH']}")
    lab.write("any.txt", "")
    one_step(lab, "return subprocess.check_output(['tool'], text=True).strip()", "@step(files='any.txt')")
    assert_follows(lab, "one", lambda: write_program(outside / "bin/tool", "echo two"), "two")
    write_program(outside / "newer/tool", "echo three")
    monkeypatch.setenv("PATH", f"{outside}/newer:{os.environ['PATH']}")
    assert lab.run().result == "three"


def test_a_program_that_was_missing_counts_once_it_is_installed(lab, outside, monkeypatch):
    monkeypatch.setenv("PATH", f"{outside}/bin:{os.environ['PATH']}")
    one_step(lab, "import shutil\nreturn bool(shutil.which('tool'))")
    assert_follows(lab, False, lambda: write_program(outside / "bin/tool", ""), True)


def test_a_helper_on_an_absolute_path_counts(lab, outside):
    (outside / "helper.py").write_text("RATE = 1")
    one_step(lab, "sys.path.insert(0, outside)\nreturn __import__('hel' + 'per').RATE")
    lab.run()
    (outside / "unrelated.py").write_text("")
    assert_follows(lab, 1, lambda: (outside / "helper.py").write_text("RATE = 22"), 22)


def install(packages, version, text):
    for old in packages.glob("used-*"):
        shutil.rmtree(old)
    (packages / f"used-{version}.dist-info").mkdir(parents=True)
    (packages / "used.py").write_text(text)
    (packages / f"used-{version}.dist-info/RECORD").write_text(f"used.py,sha256={text.encode().hex()},{len(text)}\n")


@pytest.fixture
def named_env(lab, outside):
    """Give the site an environment `lab`, with packages of its own. Return a function that sets its other lines."""

    def set_up(*lines):
        setup = [f"export PYTHONPATH={outside}/site-packages:{outside}/checkout", *lines]
        lab.overlay(f"""
            [targets.local]
            kind = "process"
            cpus = 2
            memory = "4GB"
            envs.lab = {{ python = "{sys.executable}", setup = {setup!r} }}
        """)

    (outside / "checkout").mkdir()
    install(outside / "site-packages", "1.0", "N = 1")
    set_up()
    return set_up


@pytest.mark.slow
def test_a_library_of_a_named_environment_counts_by_its_version_its_build_and_its_edits(lab, outside, named_env):
    packages = outside / "site-packages"
    one_step(lab, "import used\nreturn used.N", "@step(env='lab')")
    assert "used 1.0 → 2.0" in assert_follows(lab, 1, lambda: install(packages, "2.0", "N = 22"), 22).err
    install(packages, "2.0", "N = 333")
    assert lab.run().result == 333
    assert_follows(lab, 333, lambda: (packages / "used.py").write_text("N = 4444"), 4444)


def test_an_editable_package_of_a_named_environment_counts(lab, outside, named_env):
    (outside / "checkout/mine.py").write_text("N = 1")
    one_step(lab, "import mine\nreturn mine.N", "@step(env='lab')")
    assert_follows(lab, 1, lambda: (outside / "checkout/mine.py").write_text("N = 22"), 22)


def test_an_edited_line_of_an_environments_setup_counts_and_beats_the_flows_variable(lab, named_env, monkeypatch):
    monkeypatch.setenv("TOOL_HOME", "of the desk")
    named_env("export TOOL_HOME=/opt/1")
    one_step(lab, "return os.environ['TOOL_HOME']", "@step(env='lab')")
    assert_follows(lab, "/opt/1", lambda: named_env("export TOOL_HOME=/opt/2"), "/opt/2")


def test_a_named_environment_is_asked_once_for_a_whole_chain(lab, outside, named_env):
    for name in "abc":
        (outside / name).write_text(name)
    lab.code(f"""
        @step(env="lab")
        def read(name, before): return open(f"{outside}/{{name}}").read()
        @flow
        def main(): read("c", read("b", read("a", None)))
    """)
    lab.run()
    again = lab.run()
    assert again.states == ["reused"] * 3
    assert again.err.count("Asking local") == 1


def test_an_environment_that_cannot_be_asked_is_the_reason_to_compute_again(lab, outside, named_env):
    named_env(f"[ ! -e {outside}/broken ]")
    one_step(lab, "return 1", "@step(env='lab')")
    lab.run()
    (outside / "broken").touch()
    assert "local cannot say whether what it used is unchanged" in lab.run(expect=1).err


def test_a_versioned_step_keeps_its_say_over_programs_and_not_over_data(lab, outside):
    write_program(outside / "tool", f"cat {outside}/data")
    (outside / "data").write_text("one")
    one_step(lab, "return subprocess.check_output([f'{outside}/tool'], text=True)", "@step(version=1)")
    lab.run()
    write_program(outside / "tool", f"cat {outside}/data # edited")
    assert_follows(lab, "one", lambda: (outside / "data").write_text("two"), "two")


def test_what_the_processes_of_ctx_map_read_counts(lab, outside):
    for name in "ab":
        (outside / name).write_text(name)
    header = "def read(path): return open(path).read()"
    one_step(lab, "return ctx.map(read, [f'{outside}/a', f'{outside}/b'])", "@step(needs=Needs(cpus=2))", header)
    assert_follows(lab, ["a", "b"], lambda: (outside / "b").write_text("c"), ["a", "c"])


@pytest.mark.parametrize(("edit", "expected"), [("one", "one one"), ("two", "two two")])
def test_a_checkpoint_is_taken_only_while_what_was_read_before_it_holds(lab, outside, edit, expected):
    (outside / "data").write_text("one")
    one_step(
        lab,
        "if saved := ctx.restore(): return (saved / 'seen').read_text() + ' one'\n"
        "(ctx.scratch / 'seen').write_text(text := open(f'{outside}/data').read())\n"
        "ctx.checkpoint(ctx.scratch)\n"
        "assert text == 'two'\n"
        "return 'two two'",
    )
    lab.run(expect=1)
    (outside / "data").write_text(edit)  # Writing the same contents again changes only the file's stamp.
    assert lab.run().result == expected
    assert lab.run().states == ["reused"]
    (outside / "data").write_text("three")
    assert "data changed" in lab.run(expect=1).err


def test_found_data_brings_its_sensitivity(lab, outside):
    (outside / "patients").write_text("PLANTED")
    lab.overlay(f'[sensitivity]\n"{outside}" = "restricted"')
    one_step(lab, "(ctx.out / 'copy').write_text(text := open(f'{outside}/patients').read())\nprint(text)")
    first = lab.run()
    assert "reads restricted data, so it starts again as restricted" in first.err
    assert "PLANTED" not in first.err
    assert first.step("work")["output"]["sensitivity"] == "restricted"

    # A reused result is restricted too.
    again = lab.run()
    assert again.states == ["reused"]
    assert again.step("work")["sensitivity"] == "restricted"

    # Neither the data nor its path is stored outside the restricted zone.
    assert [
        file
        for word in ("PLANTED", "outside/patients")
        for file in holders(lab.home, word)
        if "/restricted/" not in str(file) and "code" not in str(file)
    ] == []
    assert lab.arno("verify", "last").status == 0


def test_a_result_is_not_reused_as_internal_once_its_data_is_ruled_restricted(lab, outside):
    (outside / "a").write_text("one")
    one_step(lab, "return open(f'{outside}/a').read()")
    lab.run()
    lab.overlay(f'[sensitivity]\n"{outside}" = "restricted"')
    assert lab.run().step("work")["sensitivity"] == "restricted"


@pytest.mark.slow
def test_a_withdrawal_reaches_what_was_made_from_a_found_file_and_keeps_it_out(lab, outside):
    (outside / "letter").write_text("PLANTED")
    one_step(lab, "(ctx.out / 'loud').write_text(open(f'{outside}/letter').read() + '!')")
    lab.run()
    (outside / "letter").rename(outside / "moved")
    lab.text("withdraw", outside / "letter", "--yes")
    assert holders(lab.home) == []
    (outside / "moved").rename(outside / "letter")
    assert "withdrew" in lab.run(expect=2).err
    assert holders(lab.home) == []


def test_work_that_is_handed_to_another_machine_is_not_reused(lab, outside):
    write_program(outside / "ssh", "")
    one_step(lab, "subprocess.run([f'{outside}/ssh'])")
    assert "will not be reused: it starts ssh" in lab.run().err
    assert lab.run().states == ["done"]


@pytest.fixture
def unobservable(lab, outside):
    """Make the default environment one whose kernel seems too old."""
    (outside / "python").write_text(f'#!/bin/sh\nexec setarch --uname-2.6 {sys.executable} "$@"')
    (outside / "python").chmod(0o755)
    lab.overlay(
        f'[targets.local]\nkind = "process"\ncpus = 2\nmemory = "4GB"\nenvs.default.python = "{outside}/python"'
    )
    assert subprocess.run([outside / "python", "-V"], capture_output=True).returncode == 0


def test_a_step_that_cannot_be_observed_is_computed_again_with_the_reason(lab, unobservable):
    one_step(lab, "return 1")
    assert "will not be reused: observing needs Linux 5.5" in lab.run().err
    assert lab.run().states == ["done"]


def test_a_command_that_cannot_be_observed_gets_its_whole_folder(lab, unobservable):
    lab.write("deep/er/a.txt", "found")
    answer = lab.text("exec", "--json", "--", "sh", "-c", "cat d*/*/* > copy")
    assert os.listdir(answer.result["uri"]) == ["copy"]
    assert Path(answer.result["uri"], "copy").read_text() == "found"


def test_a_step_may_forbid_the_reuse_of_its_result(lab):
    one_step(lab, "ctx.forbid_reuse('it asks a server')")
    assert "it asks a server" in lab.run().err
    assert lab.run().states == ["done"]


def test_a_plan_names_the_variables_for_which_there_is_no_result(lab, monkeypatch):
    one_step(lab, "return os.environ['SCALE']")
    monkeypatch.setenv("SCALE", "1")
    lab.run()
    monkeypatch.setenv("SCALE", "2")
    assert "it has no result with SCALE=2" in lab.text("plan", "flow.py").out
