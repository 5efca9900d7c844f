"""Someone with only a browser learns a run's outcome from its page."""

import signal
import socket
import sys

import httpx
import pytest
from prefect import get_client
from prefect.utilities.names import generate_slug

import arno
import arno.flows
from arno.engine.prefect import forms
from arno.portal import within_serve
from support.counting import COUNTER
from support.lab import until
from support.pages import Page


def test_the_summary_is_the_first_and_the_last_entry_and_an_artifact(lab):
    lab.code("""
        from arno import StepFailed, summarize
        @step
        def fit(n): return 1 / n
        @flow
        def main():
            best = fit.with_options(label="small")(2)
            try: fit.with_options(label="none")(0)
            except StepFailed: pass
            summarize(f"{publish('fits', {'best': best})} has a slope of {best.value}.", ["[a](http://b) <i>*c*"])
    """)
    terminal = lab.text("run", "flow.py:main")
    run = lab.workspace.index.run("last")
    page = Page.of_last_run(lab)
    logs = page.logs("fits@1 has a slope of 0.5.")
    assert logs[0] == logs[-1]
    assert logs[-1].splitlines()[:5] == [
        f"Run {run.id} is done.",
        "fits@1 has a slope of 0.5.",
        "Needs attention:",
        "- [a](http://b) <i>*c*",
        "- fit (none) failed on local: ZeroDivisionError: division by zero",
    ]
    assert "arno show fits@1 --html" in logs[-1]
    [summary] = [each for each in page.artifacts if each.key == "summary"]
    assert r"- \[a\](http:\//b) \<i\>\*c\*" in summary.data

    # The terminal shows the summary once.
    assert terminal.out.count("has a slope") == 1
    assert "has a slope" not in terminal.err
    assert "only target" not in terminal.out + terminal.err

    # A second run names the run whose result it reuses.
    again = lab.text("run", "flow.py:main")
    assert f"fit (small): reused from run {run.id}" in again.err
    assert f"computed by run {run.id}" in again.out
    assert Page.of_last_run(lab).tasks(2)["fit (small)"].message == f"Reused from run {run.id}."


@pytest.mark.parametrize("level", ["internal", "restricted"])
def test_a_flow_that_says_nothing_gets_its_result_unless_that_is_restricted(lab, level):
    lab.write("a.txt", "PLANTED")
    lab.code("@flow\ndef main(level: str): return {'text': source('a.txt', level).path().read_text()}")
    lab.run("--level", level)
    page = Page.of_last_run(lab)
    logs = page.logs('Result: {"text": "PLANTED"}' if level == "internal" else "Its result is restricted")
    assert ("PLANTED" in str([logs, page.artifacts, page.run.state])) == (level == "internal")


@pytest.mark.parametrize(("where", "prefix"), [("flow", ""), ("step", "check refused its input: ")])
def test_a_refusal_is_one_plain_line_that_names_the_field(lab, where, prefix):
    lab.code("""
        from arno import Refused
        @step
        def check(text): raise Refused(text)
        @flow
        def main(where: str, go_on: bool = False):
            text = "It is empty. Run again with --go-on."
            if where == "flow": raise Refused(text)
            check(text)
    """)
    assert f"arno: {prefix}It is empty. Run again with --go-on.\n" in lab.run("--where", where, expect=2).err
    page = Page.of_last_run(lab)
    plain = f"{prefix}It is empty. Run again with the field go_on turned on."
    assert page.run.state_name == "Failed"
    assert page.run.state.message == plain
    assert [entry for entry in page.logs(plain) if "It is empty" in entry] == [plain]


def test_a_failure_has_its_traceback_on_the_page(lab):
    lab.code("@step\ndef one(): return {}['k']\n@flow\ndef main(): one()")
    assert lab.run(expect=1).err.count("Traceback") == 1
    assert "in one" in Page.of_last_run(lab).logs("one failed on local: KeyError")[-2]


@pytest.mark.parametrize("how", ["page", "command", signal.SIGINT, signal.SIGTERM])
def test_a_cancel_ends_cancelled_and_says_how_to_continue(lab, how):
    from prefect.states import Cancelling

    lab.code(COUNTER)
    driver = lab.start()
    until(lambda: any(attempt.started for attempt in lab.live()))
    run = lab.workspace.index.run("last")
    page = Page.of_last_run(lab)
    if how == "page":
        with get_client(sync_client=True) as client:
            client.set_flow_run_state(page.id, Cancelling())
    else:
        lab.arno("cancel", f"main-{run.id}") if how == "command" else driver.signal(how)
    assert "checkpoints are kept" in driver.wait(expect=1).err
    assert not any("Crash" in entry for entry in page.logs(f"arno resume {run.id}"))
    assert page.run.state_name == "Cancelled"
    assert "checkpoints are kept" in page.run.state.message
    assert [state.name for state in page.tasks(1).values()] == ["Cancelled"]


def test_a_program_that_is_told_to_end_does_so_once_its_run_is_cancelled(lab):
    lab.code(COUNTER + "    if __name__ == '__main__': main()")
    driver = lab.spawn(sys.executable, "flow.py")
    until(lambda: any(attempt.started for attempt in lab.live()))
    driver.signal(signal.SIGTERM)
    driver.wait(expect=-signal.SIGTERM)
    assert Page.of_last_run(lab).run.state_name == "Cancelled"


def test_a_run_answers_to_the_name_on_its_page(lab):
    lab.code("@step\ndef one(): return 1\n@flow(flow_run_name='pilot {n}/2')\ndef main(n: int): return one().value")
    first = lab.run("--n", 1).json["id"]
    assert Page.of_last_run(lab).run.name == "pilot 1/2"
    for name in ("pilot 1/2", f"main-{first}", f" {first[:6]}\n"):
        assert lab.arno("show", name).json["id"] == first
        assert arno.Catalog().result(name) == 1
        assert lab.arno("verify", name).json["ok"]
    second = lab.run("--n", 1).json["id"]
    assert f"Give one's id: {second}, {first}" in lab.arno("logs", "pilot 1/2", expect=2).err


def test_prefects_own_names_are_told_from_typed_ones():
    assert all(map(forms.is_random_name, ["Tasty-Okapi", *(generate_slug(2) for _ in range(300))]))
    assert not any(map(forms.is_random_name, ["pilot", "first-try", "Small-test", "thesis-chapter-2", "Tasty-Okapi 2"]))


@pytest.mark.parametrize("name", arno.flows.__all__)
def test_a_form_has_plain_boxes_and_trims_what_is_pasted(name):
    flow = getattr(arno.flows, name)
    fields = {name: forms.with_plain_box(field) for name, field in flow.parameters.properties.items()}
    assert all("anyOf" not in field and "pattern" not in field and field["description"] for field in fields.values())
    assert "letters, digits" in fields["name"]["description"]
    given = {"source": " papers/\n", "name": "papers \n", "model": " m ", "id_column": " ", "chunk_tokens": None}
    given |= {"service": " helper", "title": " ", "runtime": "vllm "}
    expected = dict(zip(given, ["papers/", "papers", "m", None, None, "helper", None, "vllm"], strict=True))
    given = {key: value for key, value in given.items() if key in fields}
    cleaned = flow.validate_parameters(given)
    assert len(given) >= 3
    assert all(cleaned[key] == expected[key] for key in given)


def test_a_name_that_breaks_the_rule_is_refused_in_words(lab):
    state = arno.flows.index("docs", "my papers", return_state=True)
    assert state.message.startswith("Flow index cannot take its parameter name: use up to 100 letters, digits")
    assert Page(state.state_details.flow_run_id).logs(state.message)
    with pytest.raises(arno.Refused, match="no spaces"):
        state.result()


def test_reports_are_served_behind_the_password_and_a_withdrawn_one_is_not(lab):
    lab.write("a.txt", "text")
    lab.code("@flow\ndef main(): publish('notes', {'a': source('a.txt')})")
    lab.run()
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        within_serve.running(lab.workspace.site, listener, "arno:word"),
        httpx.Client(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}/reports", trust_env=False) as client,
    ):
        assert client.get("/notes/1").headers["WWW-Authenticate"].startswith("Basic ")
        assert [client.get("/notes/1", auth=auth).status_code for auth in (None, ("arno", "other"))] == [401, 401]

        # With the password, the server gives reports and nothing else.
        client.auth = ("arno", "word")
        report = client.get("/notes/1")
        assert report.status_code == 200
        assert "notes@1" in report.text
        assert "sandbox" in report.headers["Content-Security-Policy"]
        assert {client.get(path).status_code for path in ("/notes/2", "/other/1", "/%2e%2e/1", "/notes")} == {404}
        for path in ("/", "/releases/notes", "/runs", "/api/releases", "/metrics"):
            assert client.get(client.base_url.join(path)).status_code == 404

        # A withdrawn release's report is gone.
        lab.arno("withdraw", "a.txt", "--yes")
        assert client.get("/notes/1").status_code == 410
