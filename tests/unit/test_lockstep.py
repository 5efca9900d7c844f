"""Telling a whole save from a pause within one."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from arno.namespace.storage import Stat
from arno.worker.lockstep import Lockstep


class Program:
    def __init__(self):
        self.files = {}
        self.now = 0.0
        self.lockstep = Lockstep({})

    def write(self, names):
        """Write some files one after another, and pause. Return whether the folder would then be kept."""
        for name in names.split():
            self.now += 0.1
            self.files[name] = Stat(1, self.now, str(self.now))
        self.now += 10
        self.lockstep.observe(self.files)
        return not self.lockstep.awaited()

    def restart(self):
        self.lockstep = Lockstep(self.files, self.lockstep.history(self.files))


STORIES = {
    "a pause in each save": "model.pt + | optim.pt + | model.pt - | optim.pt + | model.pt - | optim.pt +",
    "a pause in a later save": "model.pt optim.pt + | model.pt optim.pt + | model.pt - | optim.pt +",
    "a pause in each save, and none after it": "model.pt + | optim.pt model.pt - | optim.pt model.pt -",
    "a model before the first save": "model.pt + | model.pt + | optim.pt + | model.pt - | optim.pt +",
    "a step's number last": "model.pt + | step.txt + | model.pt - | step.txt +",
    "a numbered model": "epoch_1.pt + | optim.pt + | epoch_2.pt - | optim.pt +",
    "a heartbeat within the pause": "model.pt optim.pt + | beat + | model.pt - | beat - | beat - | optim.pt +",
    "settings from the start": "config.json + | model.pt + | model.pt + | model.pt +",
    "settings with the first save": "config.json model.pt + | model.pt - | model.pt + | model.pt +",
    "a note after each save": "state.json + | model.pt state.json + | model.pt state.json +",
    "a best model at times": "best.pt last.pt + | last.pt - | last.pt + | best.pt last.pt + | last.pt +",
    "a sample with each save": "1.png model.pt + | 2.png model.pt - | 3.png model.pt + | 4.png model.pt +",
    "ranks in any order": "rank0.pt rank1.pt + | rank1.pt rank0.pt + | rank1.pt - | rank0.pt +",
}


@pytest.mark.parametrize("story", STORIES.values(), ids=STORIES)
def test_a_folder_is_kept_only_between_saves(story):
    """A bar is a pause, and the sign before it says whether the folder is then kept."""
    program = Program()
    turns = [turn.rsplit(" ", 1) for turn in story.split(" | ")]
    assert [program.write(names) for names, _ in turns] == [sign == "+" for _, sign in turns]


@given(st.lists(st.tuples(st.booleans(), st.booleans(), st.booleans()), min_size=2, max_size=10))
def test_wherever_a_script_pauses_or_restarts_every_whole_save_and_no_mixed_one_is_kept(saves):
    program = Program()
    program.write("config.json")
    for number, (pauses_first, pauses_second, restarts) in enumerate(saves):
        turns = f"model.pt{'|' if pauses_first else ' '}optim.pt{'|' if pauses_second else ' '}rng.pt".split("|")
        *within, after = map(program.write, turns)
        assert after
        assert number == 0 or not any(within)
        if restarts:
            program.restart()
