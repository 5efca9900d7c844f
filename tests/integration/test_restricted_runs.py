"""The parameters, the code and the log of a restricted run stay in its zone."""

import os

import pytest
from prefect import get_client

import arno
from support.lab import holders, until
from support.leaks import in_prefect, outside_the_zone

FLOW = """
    import prefect
    @step
    def count(ctx, notes, patient): return len(ctx.path(notes).read_text())
    @step
    def greet(text): return len(text)
    @flow
    def inner(patient): return len(patient)
    @flow{options}
    def main(patient: str, level: str = "restricted"):
        notes = source("notes.txt", level)
        {line}
        return count(notes, patient)
"""


@pytest.fixture
def word(lab):
    lab.write("notes.txt", "a note")
    return f"PLANTED{os.urandom(4).hex()}"


def write_flow(lab, line="pass", options=""):
    lab.code(FLOW.format(line=line, options=options))


def flow_run_of(answer):
    with get_client(sync_client=True) as client:
        return client.read_flow_run(answer.json["prefect_id"])


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("pass", ""),
        ("pass", "(flow_run_name='case {patient}')"),
        ("inner(patient)", ""),
        ("greet(f'Dear {patient},')", ""),
        ("greet.with_options(label=patient.lower())('x')", ""),
        ("prefect.get_run_logger().warning(patient)", ""),
        ("print(patient)", "(log_prints=True)"),
    ],
)
def test_a_parameter_of_a_restricted_run_is_nowhere_outside_its_zone(lab, word, line, options):
    write_flow(lab, line, options)
    answer = lab.run("--patient", word)
    assert answer.json["parameters"]["patient"] == word
    assert outside_the_zone(lab, word) == []


def test_an_error_that_quotes_a_parameter_reaches_the_terminal_and_the_zone_alone(lab, word):
    write_flow(lab, "source(patient)")
    assert f"{word} does not exist" in lab.run("--patient", word, expect=2).err
    assert word in lab.text("logs", "last").out
    assert outside_the_zone(lab, word) == []


def test_what_a_restricted_flow_logs_is_shown_by_arno_logs(lab, word):
    write_flow(lab, "prefect.get_run_logger().info('seeing %s', patient)")
    lab.run("--patient", word)
    assert f"seeing {word}" in lab.text("logs", "last").out


def test_a_label_that_the_code_spells_out_is_kept(lab, word):
    write_flow(lab, "greet.with_options(label='first look')('x')")
    assert lab.run("--patient", word).step("greet")["label"] == "greet (first look)"


def test_a_step_that_gets_neither_restricted_data_nor_a_parameter_stays_internal(lab, word):
    write_flow(lab, "greet('hello')")
    assert lab.run("--patient", word).step("greet")["sensitivity"] == "internal"


def test_prefect_gets_the_parameters_and_the_name_of_a_run_that_has_ended_unrestricted(lab, word):
    write_flow(lab, options="(flow_run_name='case {patient}')")
    answer = lab.run("--patient", word, "--level", "internal")
    assert flow_run_of(answer).parameters == {"patient": word, "level": "internal"}
    assert flow_run_of(answer).name == answer.json["name"] == f"case {word}"


def test_a_run_that_turns_restricted_after_its_first_step_takes_its_parameters_out_of_the_internal_zone(lab, word):
    write_flow(lab)
    lab.edit("flow.py", 'notes = source("notes.txt", level)', 'greet("x"); notes = source("notes.txt", level)')
    lab.run("--patient", word)
    assert outside_the_zone(lab, word) == []


def test_a_killed_restricted_run_has_leaked_nothing_and_is_resumed_with_its_parameters(lab, word):
    write_flow(lab, "Path('begun').touch()\n        while not Path('gate').exists(): time.sleep(0.05)")
    driver = lab.start("run", "flow.py:main", "--patient", word)
    until((lab.folder / "begun").exists)
    driver.kill()
    assert outside_the_zone(lab, word) == []
    (lab.folder / "gate").touch()
    assert lab.arno("resume", "last").json["parameters"]["patient"] == word
    assert lab.arno("rerun", "last").json["holds"]
    assert outside_the_zone(lab, word) == []


def test_a_run_that_is_killed_before_its_first_step_has_stored_no_parameter(lab, word):
    lab.code("@flow\ndef main(patient: str):\n    Path('begun').touch()\n    time.sleep(600)")
    driver = lab.start("run", "flow.py:main", "--patient", word)
    until((lab.folder / "begun").exists)
    driver.kill()
    assert outside_the_zone(lab, word) == []
    assert "killed before its first step" in lab.text("resume", "last", expect=2).err


def test_reading_the_parameters_of_a_restricted_run_makes_a_flow_restricted(lab, word):
    write_flow(lab)
    earlier = lab.run("--patient", word).json["id"]
    assert arno.Catalog().parameters(earlier)["patient"] == word
    lab.code(f"import arno\n@flow\ndef main(): return arno.Catalog().parameters({earlier!r})")
    assert lab.run().json["sensitivity"] == "restricted"


def test_the_export_of_a_restricted_run_has_no_parameter(lab, word):
    write_flow(lab)
    lab.run("--patient", word)
    lab.arno("export", "last", "--format", "rocrate", "--to", "crate")
    assert holders(lab.folder / "crate", word) == []


@pytest.mark.parametrize("flags", [["--sensitivity", "restricted"], []])
def test_the_points_and_the_files_of_a_restricted_command_stay_in_the_zone(lab, word, flags):
    lab.write("cohort.csv", f"patient,remark\n{word}a,{word}\n{word}b,x\n")
    lab.write("codes.txt", word)
    lab.write("look.sh", f"# {word}\ncat codes.txt; echo $1")
    if not flags:
        arno.source("cohort.csv", "restricted")
    command = ["--", "sh", "look.sh", "{patient}", "codes.txt"]
    answer = lab.text("exec", "--json", *flags, "--points", "cohort.csv", "--files", "codes.txt", *command)
    assert [step["sensitivity"] for step in answer.steps] == ["restricted", "restricted"]
    assert lab.arno("rerun", "last").json["holds"]
    assert outside_the_zone(lab, word) == []


def test_a_command_with_a_restricted_input_keeps_the_files_that_it_names_in_the_zone(lab, word):
    lab.overlay(f'sensitivity."{lab.folder}/clinical" = "restricted"')
    lab.write("clinical/a.txt", "a note")
    lab.write("codes.txt", word)
    lab.text("exec", "--json", "--input", "data=clinical", "--", "cat", "codes.txt", "{data}/a.txt")
    assert outside_the_zone(lab, word) == []


def test_the_files_of_a_step_that_lies_in_a_restricted_place_stay_in_the_zone(lab, word):
    lab.overlay(f'sensitivity."{lab.folder}" = "restricted"')
    lab.write("codes.txt", word)
    lab.code("@step(files='codes.txt')\ndef go(): print(Path('codes.txt').read_text())\n@flow\ndef main(): go()")
    assert lab.run().step("go")["sensitivity"] == "restricted"
    assert outside_the_zone(lab, word) == []


def test_a_parameter_that_is_logged_before_the_run_turns_restricted_stays_out_of_prefect(lab, word):
    write_flow(lab, options="(log_prints=True)")
    lab.edit("flow.py", "notes = source(", "print('seeing', patient); notes = source(")
    lab.run("--patient", word)
    assert f"seeing {word}" in lab.text("logs", "last").out
    assert outside_the_zone(lab, word) == []


def test_a_logged_parameter_reaches_prefect_once_the_run_has_ended_unrestricted(lab, word):
    write_flow(lab, "print('seeing', patient)", "(log_prints=True)")
    lab.run("--patient", word, "--level", "internal")
    until(lambda: "Prefect's logs" in in_prefect(f"seeing {word}"))


def test_a_mistyped_path_in_a_project_with_restricted_data_exposes_no_parameter(lab, word):
    arno.source("notes.txt", "restricted")
    write_flow(lab)
    lab.edit("flow.py", "notes.txt", "ntoes.txt")
    assert "ntoes.txt does not exist" in lab.run("--patient", word, "--level", "internal", expect=2).err
    assert outside_the_zone(lab, word) == []
