"""A withdrawal that is killed on its way, and repeated."""

import random
import signal

import pytest

import arno
from support.lab import holders, until
from support.withdrawing import everywhere, in_prefect
from support.withdrawing import word as word


@pytest.mark.parametrize(
    ("site", "seed"),
    [
        ("lab", 0),
        ("site_lab", 1),
        *(pytest.param(site, n, marks=pytest.mark.long) for site in ("lab", "site_lab") for n in range(2, 6)),
    ],
)
def test_a_withdrawal_that_is_killed_anywhere_and_repeated_leaves_the_word_nowhere(
    request, lab, word, monkeypatch, site, seed
):
    request.getfixturevalue(site)
    generator = random.Random(seed)
    runs = [lab.run().json["id"], lab.run("--fail", expect=1).json["id"]]
    until(lambda: in_prefect(word))
    assert site == "lab" or holders(lab.home / "cache", word)
    kills = 0
    point = 0
    project = lab.workspace.site.project  # The testbed also has the projects of all the earlier tests.
    while True:
        monkeypatch.setenv("ARNO_TEST_DIE_AT", str(point := point + generator.randint(2, 10)))
        status = lab.start("withdraw", "notes/patient.txt", "--yes", "--project", project).wait(expect=None).status
        if not status:
            break
        assert status == -signal.SIGKILL
        kills += 1
        if lab.arno("withdraw").json["withdrawals"]:
            lab.text("verify", generator.choice(runs), expect=1)
    assert kills >= 3
    assert everywhere(lab, word) == []
    assert all(lab.arno("verify", run).json["ok"] for run in runs)
    assert arno.release("before")["it"].value == "harmless"
