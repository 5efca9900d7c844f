"""A script that overwrites several files at each save, and pauses between them."""

import pytest

START = """
    import os, signal, sys, time
    from pathlib import Path
    model, optim = Path("state/model.pt"), Path("state/optim.pt")
    if os.path.exists(sys.argv[1]):
        print("resumed from", [file.read_text() for file in (model, optim) if file.exists()])
        sys.exit()
    Path(sys.argv[1]).touch()
    def save(number, *files):
        for file in files:
            file.write_text(str(number))
    def pause():
        time.sleep(4)
"""
KILLED = "os.kill(os.getpid(), signal.SIGKILL)"
EXITS_AT_TERM = """
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    os.kill(os.getppid(), signal.SIGTERM)
    time.sleep(60)
"""


def resumed_from(lab, script):
    lab.write("train.py", START + script)
    lab.text("exec", "--no-reuse", "--checkpoints", "state", "--", "python", "train.py", lab.folder / "begun")
    return lab.arno("logs", "last").json["logs"][-1]["text"].splitlines()[-1]


@pytest.mark.parametrize(
    "ending", [KILLED, pytest.param(EXITS_AT_TERM, marks=pytest.mark.long)], ids=["killed", "exits at TERM"]
)
@pytest.mark.slow
def test_a_script_that_is_stopped_within_a_save_resumes_from_the_pair_before(lab, ending):
    script = f"""
    save(1, model, optim), pause()
    save(2, model), pause()
    {ending}
    """
    assert resumed_from(lab, script) == "resumed from ['1', '1']"


@pytest.mark.slow
def test_half_of_a_first_save_is_dropped_once_it_shows_to_be_half(lab):
    script = f"""
    save(1, model), pause()
    save(1, optim), time.sleep(0.1), save(2, model), pause()
    {KILLED}
    """
    assert resumed_from(lab, script) == "resumed from []"
