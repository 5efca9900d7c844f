"""Run, edit, run again: what is recomputed, and what is not."""

import os
import sys

import pytest

FLOW = '''
    import helpers
    from pkg.deep import bonus

    FACTOR = 2
    UNUSED = 5
    TABLE = {"a": 1}
    TABLE["b"] = 10
    REGISTRY = []

    def register(function):
        REGISTRY.append(function)
        return function

    @register
    def plugin():
        return 100

    def make(k):
        return lambda x: x + k

    shift = make(7)

    class Scaler:
        def apply(self, x):
            return x * FACTOR

    @step(needs=Needs(cpus=1))
    def compute(x):
        """Compute."""
        import late
        other = helpers.triple(x)  # a comment
        return shift(Scaler().apply(other)) + TABLE["b"] + bonus() + REGISTRY[0]() + late.EXTRA

    @step
    def other():
        return "untouched"

    @flow
    def main():
        return compute(1).value
'''


@pytest.fixture
def project(lab):
    lab.code(FLOW)
    lab.write("helpers.py", "def triple(x):\n    return 3 * x\n\ndef spare():\n    return 'spare'\n")
    lab.write("late.py", "EXTRA = 0\n")
    lab.write("pkg/__init__.py", "")
    lab.write("pkg/deep.py", "from .deeper import *\n\ndef bonus():\n    return BONUS\n")
    lab.write("pkg/deeper.py", "BONUS = 1000\n")
    assert lab.run().result == 1123
    return lab


@pytest.mark.slow
def test_whatever_the_step_reaches_recomputes_it(project):
    expected = 1123
    for file, old, new, change in [
        ("flow.py", "+ late.EXTRA", "+ late.EXTRA + 1", 1),
        ("flow.py", "FACTOR = 2", "FACTOR = 3", 3),
        ("flow.py", "x * FACTOR", "x * FACTOR * 2", 9),
        ("flow.py", "make(7)", "make(8)", 1),
        ("flow.py", "x + k", "x + k + 1", 1),
        ("flow.py", '["b"] = 10', '["b"] = 11', 1),
        ("flow.py", "return 100", "return 101", 1),
        ("helpers.py", "3 * x", "4 * x", 6),
        ("late.py", "0", "5", 5),
        ("pkg/deeper.py", "1000", "2000", 1000),
    ]:
        project.edit(file, old, new)
        answer = project.run()
        expected = expected + change
        assert answer.states == ["done"], (file, new)
        assert answer.result == expected, (file, new)


def test_what_the_step_does_not_reach_leaves_it_reused(project):
    for file, old, new in [
        ("flow.py", "# a comment", "# another\n"),
        ("flow.py", '"""Compute."""', '"""Compute it."""'),
        ("flow.py", '"untouched"', '"changed"'),
        ("flow.py", "UNUSED = 5", "UNUSED = 6\nimport csv"),
        ("flow.py", "cpus=1", "memory='100MB'"),
        ("flow.py", "compute(1).value", "compute(x=1).value + 0"),
        ("helpers.py", "'spare'", "'other'"),
    ]:
        project.edit(file, old, new)
        assert project.run().states == ["reused"], (file, new)


def test_moving_the_project_leaves_it_reused(project, monkeypatch):
    project.folder = project.folder.rename(project.folder.with_name("moved"))
    monkeypatch.chdir(project.folder)
    assert project.run().states == ["reused"]


def test_a_name_found_at_run_time_makes_the_whole_module_count(lab):
    lab.code("""
        def one(): return 1
        @step
        def pick(name): return globals()[name]()
        @flow
        def main(): return pick("one").value
    """)
    lab.run()
    lab.edit("flow.py", "return 1", "return 2")
    assert lab.run().result == 2


def test_a_closure_is_part_of_the_key(lab):
    lab.code("""
        @flow
        def main(k: int):
            import math
            @step
            def scale(x): return math.floor(x * k)
            return scale(10).value
    """)
    runs = [lab.run("--k", k) for k in (2, 3, 2)]
    assert [(run.result, *run.states) for run in runs] == [(20, "done"), (30, "done"), (20, "reused")]


def test_a_global_from_the_environment_is_part_of_the_key(lab, monkeypatch):
    lab.code("""
        N = int(os.environ["SOME_N"])
        @step
        def get(): return N
        @flow
        def main(): return get().value
    """)
    for n in (1, 2):
        monkeypatch.setenv("SOME_N", str(n))
        assert lab.run().result == n


def test_a_global_that_the_flow_changed_is_refused(lab):
    lab.code("""
        N = 1
        @step
        def get(): return N
        @flow
        def main():
            global N
            N = 2
            return get().value
    """)
    assert "The global N" in lab.run(expect=2).err


def test_a_step_that_reproduces_its_output_leaves_its_dependants_reused(lab):
    lab.code("""
        @step
        def first(ctx): (ctx.out / "a").write_text(str(1 + 1))
        @step
        def second(ctx, ref): return ctx.path(ref / "a").read_text()
        @flow
        def main(): return second(first()).value
    """)
    lab.run()
    lab.edit("flow.py", "1 + 1", "2")
    assert lab.run().states == ["done", "reused"]


def test_a_declared_version_stands_for_the_code(lab):
    lab.code("@step(version=1)\ndef one(): return 10\n@flow\ndef main(): return one().value")
    lab.run()
    lab.edit("flow.py", "return 10", "return 20")
    assert lab.run().result == 10
    lab.edit("flow.py", "version=1", "version=2")
    assert lab.run().result == 20


def test_a_wrapped_script_is_recomputed_when_it_changes(lab):
    lab.write("scripts/tool.py", "import sys; open(sys.argv[1], 'w').write('one')")
    lab.code("""
        @step(files=["scripts/tool.py"])
        def wrap(ctx): ctx.run(["python", "scripts/tool.py", ctx.out / "said"])
        @flow
        def main(): return (wrap() / "said").path().read_text()
    """)
    assert lab.run().result == "one"
    assert lab.run().states == ["reused"]
    lab.edit("scripts/tool.py", "one", "two")
    assert lab.run().result == "two"


@pytest.mark.parametrize("start", ["ctx.run(['true'])", "subprocess.run(['true'])", "os.system('true')"])
def test_a_step_that_starts_a_program_is_reused(lab, start):
    lab.code(f"@step\ndef go(ctx): {start}\n@flow\ndef main(): go()")
    assert "will not be reused" not in lab.run().err
    assert lab.run().states == ["reused"]


def test_only_a_library_that_the_step_imported_recomputes_it(lab, tmp_path, monkeypatch):
    packages = tmp_path / "site-packages"
    for name in ("used", "unused"):
        (packages / f"{name}-1.0.dist-info").mkdir(parents=True)
        (packages / f"{name}.py").write_text("")
    monkeypatch.setenv("PYTHONPATH", str(packages))
    monkeypatch.syspath_prepend(packages)
    lab.code("@step\ndef go():\n    import used\n@flow\ndef main(): go()")
    lab.run()
    for name, state in (("unused", "reused"), ("used", "done")):
        os.rename(packages / f"{name}-1.0.dist-info", packages / f"{name}-2.0.dist-info")
        assert (answer := lab.run()).states == [state]
    assert "used 1.0 → 2.0" in answer.err


@pytest.mark.parametrize("guard", ["if __name__ == '__main__': ", ""])
def test_steps_of_a_script_work_and_share_their_keys_with_the_command(lab, guard):
    lab.code(f"@step\ndef one(): return 1\n@flow\ndef main(): return one().value\n{guard}print('got', main())")
    answer = lab.spawn(sys.executable, "flow.py").wait()
    assert answer.out == "got 1\n"
    assert "Traceback" not in answer.err
    assert lab.run().states == ["reused"]


def test_declared_files_are_bounded_and_must_exist(lab):
    lab.code("@step(files='big')\ndef go(): pass\n@flow\ndef main(): go()")
    assert "declares the file big" in lab.run(expect=2).err
    with (lab.folder / "big").open("wb") as file:
        file.truncate(200_000_000)
    assert "the limit is 100 MB" in lab.run(expect=2).err
