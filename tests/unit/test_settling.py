"""Which files of a program's folder are a whole checkpoint, on a clock of the test's own."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from arno.namespace.storage import Stat
from arno.worker.settling import Settling

TRAINER = ("config.json", "model.safetensors", "training_args.bin", "optimizer.pt", "trainer_state.json")


class Folder:
    def __init__(self, *busy):
        self.files, self.open, self.busy, self.now = {}, set(), busy, 0.0
        self.settling = Settling({}, lambda name: False, lambda name: name.endswith((".txt", ".json")))

    def write(self, *names):
        for name in names:
            self.files[name] = Stat(self.files.get(name, Stat(0, 0, "")).size + 1, self.now, str(self.now))

    def wait(self, seconds):
        """Gives the state that could be saved at the end."""
        for _ in range(int(seconds * 2)):
            self.now += 0.5
            self.write(*self.busy)
            self.settling.observe(self.files, self.open, self.now)
        return (choice := self.settling.choose()) and set(choice.state)


@pytest.mark.parametrize(
    "log", ["train.log", "log.txt", "metrics.csv", "a/b.jsonl", "runs/x/events.out.tfevents.1.h", "log.simpleFoam"]
)
def test_a_busy_log_does_not_hold_a_checkpoint_back(log):
    folder = Folder(log)
    folder.write("model.pt")
    assert folder.wait(1) is None
    assert folder.wait(2) == {"model.pt"}
    assert set(folder.settling.choose().logs) == {log}


@pytest.mark.parametrize(("name", "saves"), [("heartbeat.txt", 1), ("fields.h5", 2)])
def test_a_file_of_any_name_that_is_busy_before_and_after_a_save_is_a_log(name, saves):
    folder, found = Folder(name), []
    for _ in range(2):
        folder.wait(5)
        folder.write("model.pt")
        found.append(folder.wait(3))
    assert found == [None] * (saves - 1) + [{"model.pt"}] * (3 - saves)


def test_a_save_of_several_files_waits_for_its_slowest():
    folder = Folder("train.log")
    folder.write("model/weights.pt")
    folder.wait(1)
    folder.busy += ("optimiser/state.txt",)
    assert folder.wait(60) is None
    folder.busy = folder.busy[:1]
    assert folder.wait(3) == {"model/weights.pt", "optimiser/state.txt"}


def test_a_file_that_is_still_open_is_not_whole_though_its_writer_stalls():
    folder = Folder()
    folder.write("model.pt")
    folder.open = {"model.pt"}
    assert folder.wait(20) is None
    folder.open = set()
    assert folder.wait(1) == {"model.pt"}


def test_a_trainers_checkpoint_counts_once_its_last_file_is_there():
    folder, first = Folder(), {f"checkpoint-5/{name}" for name in TRAINER}
    folder.write(*(f"checkpoint-5/{name}" for name in TRAINER[:3]))
    assert folder.wait(10) is None
    folder.write(*first)
    assert folder.wait(3) == first
    folder.write("checkpoint-10/config.json")
    assert folder.wait(1) == first
    assert folder.wait(10) == first


def test_a_pointer_to_an_unfinished_checkpoint_is_not_saved():
    folder = Folder()
    folder.write("step_1/w", "latest")
    assert folder.wait(5) == {"step_1/w", "latest"}
    folder.write("latest")
    folder.busy = ("step_2/w",)
    assert folder.wait(10) is None


@given(st.lists(st.tuples(st.sampled_from([0, 0.5, 1]), st.sampled_from([0.5, 1, 3, 8])), min_size=1, max_size=8))
def test_no_numbered_checkpoint_is_ever_chosen_in_part(pauses):
    folder = Folder("log.csv")
    for number, (within, after) in enumerate(pauses):
        for pause, name in zip([within, within, after], "abc", strict=True):
            folder.write(f"ckpt-{number}/{name}.pt")
            for _ in range(int(2 * pause)):
                chosen = folder.wait(0.5) or set()
                assert len(chosen) == 3 * len({name.partition("/")[0] for name in chosen})
    assert len(folder.wait(3)) == 3 * len(pauses)


def test_a_save_that_never_settles_is_offered_only_if_it_is_one_file():
    for names, offered in ((["last.pt"], "last.pt"), (["model.pt", "optimiser.pt"], None)):
        folder = Folder("train.log")
        folder.write("config.json")
        for _ in range(8):
            folder.files |= dict.fromkeys(names, Stat(9, folder.now, str(folder.now)))
            assert folder.wait(1) is None
        found = folder.settling.choose_around_a_restless_file()
        assert (found and (set(found[0].state), found[1])) == (offered and ({"config.json"}, offered))


def test_one_slow_file_of_a_save_is_not_taken_for_many_saves():
    folder = Folder()
    folder.write("model.pt", "optimiser.pt")
    folder.wait(30)
    folder.files["model.pt"], folder.busy = Stat(0, 0, ""), ("model.pt",)
    folder.wait(30)
    assert folder.settling.choose_around_a_restless_file() is None
