"""A result that is reused, restored or shared is the one that the call would have computed."""

import json
import random
import shutil
import sqlite3
from contextlib import closing

import pytest

import arno
from arno import Refused, step

EPOCHS = """
    from functools import partial
    FACTOR = [0]
    def times(x, by): return x * by
    def plus(x, by): return x + by
    def scaled(x): return x * FACTOR[0]

    @step(needs=Needs(resumable=True))
    def train(ctx, epochs, death, marker):
        saved = ctx.restore()
        first, results = json.loads((saved / "state").read_text()) if saved else (0, [])
        for epoch in range(first, len(epochs)):
            for number, (name, by) in enumerate(epochs[epoch]):
                FACTOR[0] = by
                results.append(ctx.map(scaled if name == "scaled" else partial(globals()[name], by=by), [1, 2]))
                if death == [epoch, number] and not os.path.exists(marker):
                    Path(marker).touch()
                    os.kill(os.getpid(), signal.SIGKILL)
            (ctx.scratch / "state").write_text(json.dumps([epoch + 1, results]))
            ctx.checkpoint(ctx.scratch)
            if death == [epoch, None] and not os.path.exists(marker):
                Path(marker).touch()
                os.kill(os.getpid(), signal.SIGKILL)
        return results

    @flow
    def main(cases: list):
        return [train.submit(*case, os.path.abspath(f"died-{n}")).result().value for n, case in enumerate(cases)]
"""


def test_a_map_after_a_checkpoint_does_not_take_the_items_of_an_earlier_epoch(lab):
    lab.code(EPOCHS)
    epochs = [[["times", epoch + 1]] for epoch in range(3)]
    answer = lab.run("--cases", json.dumps([[epochs, [1, None]], [epochs, [2, 0]]]))
    assert answer.result == [[[1, 2], [2, 4], [3, 6]]] * 2
    assert answer.err.count("Kept 2 of 2 shards") == 1  # of the third epoch, in the step that died within it


def test_a_step_that_is_killed_anywhere_gives_what_an_undisturbed_one_gives(lab):
    generator = random.Random(0)
    cases = []
    expected = []
    for _ in range(12):
        sizes = [generator.randint(1, 3) for _ in range(generator.randint(2, 4))]
        epochs = [
            [[generator.choice(["times", "plus", "scaled"]), generator.randint(2, 4)] for _ in range(n)] for n in sizes
        ]
        epoch = generator.randrange(len(sizes))
        cases.append([epochs, [epoch, generator.choice([None, *range(sizes[epoch])])]])
        expected.append(
            [[x + by if name == "plus" else x * by for x in (1, 2)] for maps in epochs for name, by in maps]
        )
    lab.code(EPOCHS)
    answer = lab.run("--cases", json.dumps(cases))
    assert answer.result == expected
    assert all(len(step["attempts"]) == 2 for step in answer.steps)


VERSIONED = "@step(version=1)\ndef train(n): return [{}, n]\n@flow\ndef main(n: int = 0): return train(n).value"


def test_namesakes_with_one_version_share_nothing_but_a_copy_and_an_edit_do(lab):
    def run(folder, n=0):
        answer = lab.arno("run", f"{folder}/flow.py:main", "--n", n)
        return answer.result[0], *answer.states

    lab.code(VERSIONED.format(1), "mine/flow.py")
    lab.code(VERSIONED.format(2), "theirs/flow.py")
    assert [run("mine"), run("theirs")] == [(1, "done"), (2, "done")]
    lab.edit("mine/flow.py", "[1,", "[3,")
    assert run("mine") == (1, "reused")
    shutil.copytree("mine", "copy")
    assert [run("copy"), run("theirs")] == [(1, "reused"), (2, "reused")]
    lab.edit("copy/flow.py", "[3,", "[4,")
    lab.edit("mine/flow.py", "[3,", "[5,")
    assert [run("copy"), run("copy", 1), run("mine", 1)] == [(1, "reused"), (4, "done"), (5, "done")]


def test_a_colleagues_copy_is_reused_under_their_own_key(lab, tmp_path, monkeypatch):
    zones = "".join(f'zones.{level} = "{tmp_path}/{level}"\n' for level in ("public", "internal"))
    site = f'trusted_keys = "{lab.home}/keys"\ncatalog = "sqlite:///{tmp_path}/catalog.db"\n{zones}'
    monkeypatch.setenv("ARNO_SITE", str(lab.write("site.toml", site)))
    lab.code(VERSIONED.format(1))
    lab.run()
    monkeypatch.setenv("ARNO_HOME", str(tmp_path / "colleague"))
    lab.code(VERSIONED.format(1) + "  # with a comment", "theirs/flow.py")
    assert lab.arno("run", "theirs/flow.py:main").states == ["reused"]


@pytest.mark.slow
def test_after_any_copies_and_edits_a_versioned_step_takes_only_results_of_its_own_line(lab):
    generator = random.Random(0)
    lines = {}  # the codes that each folder has had
    computed = {}  # who computed what
    for code in range(24):
        folder = generator.choice("abcd")
        n = generator.randrange(2)
        if folder not in lines and lines and generator.random() < 0.5:
            shutil.copytree(original := generator.choice(sorted(lines)), folder)
            lines[folder] = list(lines[original])
        elif folder not in lines or generator.random() < 0.5:
            lab.code(VERSIONED.format(code), f"{folder}/flow.py")
            lines.setdefault(folder, []).append(code)
        answer = lab.arno("run", f"{folder}/flow.py:main", "--n", n)
        available = computed.setdefault(n, set()) & set(lines[folder])
        assert answer.result[0] in (available or {lines[folder][-1]})
        assert answer.states == ["reused" if available else "done"]
        computed[n].add(answer.result[0])


def test_an_id_keeps_a_steps_results_whatever_its_module_is_called(lab):
    for name, code in (("a", 1), ("b", 2)):
        lab.code(
            VERSIONED.format(code).replace("version=1", "version=1, id='lab.fit'").replace("train", name), f"{name}.py"
        )
        assert lab.arno("run", f"{name}.py:main").result == [1, 0]
    with pytest.raises(Refused, match="go with a version"):
        step(id="lab.fit")(test_an_id_keeps_a_steps_results_whatever_its_module_is_called)


SEES = """
    @step
    def write(ctx, name, text): (ctx.out / name).write_text(text)
    @step
    def hold(ref): return [ref]
    def seen(value):
        if isinstance(value, list): return [seen(item) for item in value]
        if value.value: return {"holds": seen(value.value)}
        path = value.path()
        return [path.name, path.read_text()] if path.is_file() else {p.name: p.read_text() for p in path.iterdir()}
    @step
    def look(value): return seen(value)
    def made(how):
        if isinstance(how, list): return [made(item) for item in how]
        form, name, text = how.split(" ", 2) if how[0] != "h" else ("hold", "", how[5:])
        if form == "hold": return hold(made(text))
        folder = write(name, text) if form.startswith("output") else source(f"{name}-{text}")
        return source(f"{name}-{text}/{name}") if form == "file" else folder / name if form.endswith("/") else folder
    @flow
    def main(cases: list):
        values = [made(case) for case in cases]
        return [[ref.value for ref in look.map(values).result()], seen(values)]
"""


def test_a_file_and_the_folder_that_holds_only_it_are_told_apart(lab):
    lab.write("a-x/a", "x")
    lab.code(SEES)
    for case, expected in (("folder a x", {"a": "x"}), ("file a x", ["a", "x"]), ("output a x", {"a": "x"})):
        assert lab.run("--cases", json.dumps([case])).result[0] == [expected]


def test_calls_whose_inputs_look_different_to_the_step_never_share_a_result(lab):
    generator = random.Random(0)

    def case():
        form = generator.choice(["file", "folder", "folder/", "output", "output/"])
        return "hold " * generator.choice([0, 0, 1, 2]) + f"{form} {generator.choice('aab')} {generator.choice('xxy')}"

    for name, text in ("ax", "ay", "bx", "by"):
        lab.write(f"{name}-{text}/{name}", text)
    lab.code(SEES)
    cases = [case() if generator.random() < 0.7 else [case(), case()] for _ in range(40)]
    in_steps, in_the_flow = lab.run("--cases", json.dumps(cases)).result
    assert in_steps == in_the_flow


def test_a_file_and_its_folder_are_published_apart(lab):
    lab.write("d/a.txt", "x")
    lab.code("@flow\ndef main(): return [publish('r', {'it': source(path)}) for path in ('d', 'd/a.txt')]")
    assert lab.run().result == ["r@1", "r@2"]
    assert [arno.release(label)["it"].path().is_dir() for label in ("r@1", "r@2")] == [True, False]


def test_a_ref_in_a_global_is_in_the_key_of_a_versioned_step(lab, monkeypatch):
    lab.code("""
        DATA = Ref(*os.environ["DATA"].split())
        @step(version=1)
        def read(): return DATA.path().read_text()
        @flow
        def main(): return read().value
    """)
    for text in "ab":
        pinned = arno.source(lab.write(f"{text}.txt", text))
        monkeypatch.setenv("DATA", f"{pinned.address} {pinned.digest}")
        assert lab.run().result == text


def test_equal_items_of_a_map_are_replicates(lab):
    lab.code("""
        @step
        def draw(size): return os.urandom(size).hex()
        @flow
        def main(): return len({ref.value for ref in draw.map([8] * 3).result()})
    """)
    assert lab.run().result == 3


def test_a_step_that_looks_a_release_up_is_not_reused(lab):
    lab.code("""
        from arno import release
        @step
        def make(n): return n
        @step(version=1)
        def newest(): return release("r")["n"].value
        @flow
        def main(n: int):
            publish("r", {"n": make(n)})
            return newest().value
    """)
    assert [lab.run("--n", n).result for n in (1, 2)] == [1, 2]


def test_a_catalog_that_points_at_another_calls_artifact_is_not_believed(lab):
    lab.code("@step\ndef same(n): return n\n@flow\ndef main(): return [same(1).value, same(2).value]")
    lab.run()
    with closing(sqlite3.connect(lab.home / "catalog.db")) as database, database:
        database.execute("UPDATE generations SET (address, digest) = (SELECT address, digest FROM generations LIMIT 1)")
    assert lab.run().result == [1, 2]
