from types import SimpleNamespace

import nbformat
import pytest
from nbclient import NotebookClient

import arno
from arno.engine.keys.definitions import Definitions
from support.kernels import CELLS
from support.kernels import kernel as kernel
from support.lab import REPOSITORY


def definition(live):
    return Definitions(SimpleNamespace(storage=None, keyring=None)).of(live["work"])


def execute(lab, notebook):
    """In a real kernel."""
    client = NotebookClient(notebook, kernel_name="python3", resources={"metadata": {"path": lab.folder}})
    return [cell.outputs for cell in client.execute().cells if cell.cell_type == "code"]


def printed(outputs):
    return "".join(output.text for output in outputs if output.get("name") == "stdout")


@pytest.mark.slow
def test_the_tour_runs_in_a_kernel_whose_event_loop_is_running(lab):
    notebook = nbformat.read(REPOSITORY / "examples/tour.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    check = "import asyncio\nprint(asyncio.get_running_loop().is_running(), survey('texts').value)"
    notebook.cells.append(nbformat.v4.new_code_cell(check))
    *_, first, again, changed, ref, run, looped = execute(lab, notebook)
    assert printed(first) == "[['the', 4], ['river', 3]]\n"
    assert printed(again) == "['reused', 'reused']\n"
    assert printed(changed) == "[['river', 3], ['bridge', 2]]\n['done', 'done']\n"
    assert "top.json" in ref[-1].data["text/html"]
    assert all(word in run[-1].data["text/html"] for word in ("survey", "count", "top"))
    assert printed(looped) == "True [['river', 3], ['bridge', 2]]\n"
    assert [step["verdict"] for step in lab.arno("rerun", "last").steps] == ["identical"] * 2


def test_the_key_follows_what_a_step_reaches_and_nothing_else(kernel):
    run = kernel(*CELLS)
    first = definition(run()).digest
    assert definition(run(*CELLS)).digest == first
    assert definition(run("import xml.dom\nn = object()\ndef other(): return n")).digest == first
    assert definition(kernel("# a new kernel", *reversed(CELLS))()).digest == first
    edits = ["K += 1", "class Sizes:\n    width = 4", "def helper(n): return n + K * Sizes.width"]
    assert len({first, *(definition(run(edit)).digest for edit in edits)}) == 4
    assert definition(run(*CELLS)).digest == first


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("import pyarrow\nit = pyarrow.table({})", r"uses it, which holds a Table.*source\(file\)"),
        ("class Net:\n    def __call__(self): pass\nit = {'a': Net()}", "uses it, which holds a Net"),
        ("it = Path('data')", "uses it, which holds a PosixPath"),
        ("def it():\n    !ls", "it has a % or ! line.*ctx.run"),
        ("def it():\n    %time 1", "it has a % or ! line"),
        ("exec('def it(): pass')", "source of it cannot be found.*import it from a file"),
        ("class it:\n    rate = 1\nit.rate = 2", r"it\.rate is not as its cell defines it"),
        ("import functools\ndef it(): pass\nit = functools.cache(it)", "as an @decorator"),
        ("it = []\nit.append(it)", "it contains itself"),
        ("it = 'x' * 5_000_000", "it is over 4"),
        ("it = os.environ['SOME_TOKEN']", "it holds a secret.*os.environ"),
    ],
)
def test_what_cannot_travel_is_refused_by_name(kernel, monkeypatch, cell, message):
    monkeypatch.setenv("SOME_TOKEN", "placeholder")
    with pytest.raises(arno.Refused, match=f"Step work cannot be sent.*{message}"):
        definition(kernel(cell, "@step\ndef work(): return it")())


def test_a_step_runs_in_a_fresh_process_with_its_helpers_and_its_flow_can_be_rerun(lab, kernel, monkeypatch):
    lab.overlay('[targets.far]\nkind = "process"\ncpus = 1\nmemory = "1GB"\nenvs.default.setup = ["export WHERE=far"]')
    lab.write("own_tools.py", "def shout(text): return text.upper()")
    lab.write("word.txt", "river")
    monkeypatch.syspath_prepend(lab.folder)
    run = kernel(
        """
        import enum, functools, xml.dom.minidom
        from dataclasses import dataclass
        from math import *
        from own_tools import shout
        model = object()
        LIMITS = {1: (2.5, -inf), "tags": {"b", "a"}}
        """,
        """
        class Unit(enum.Enum):
            METRE = "m"
        class Shape:
            def twin(self): return Circle(self.radius)
        @dataclass
        class Circle(Shape):
            radius: int
            model: Unit = Unit.METRE
        def doubled(function):
            @functools.wraps(function)
            def wrapper(n): return 2 * function(n)
            return wrapper
        @doubled
        def area(radius): return floor(pi * Circle(radius).twin().radius ** 2)
        def square(n): return n * n
        TOOLS = {"area": area, "next": lambda n: n + 1}
        """,
        """
        @step(files="word.txt", needs=lambda n: Needs(minutes=n))
        def work(ctx: Context, n):
            tag = xml.dom.minidom.parseString("<a/>").firstChild.tagName
            tools = [tool(n) for tool in TOOLS.values()]
            return [os.environ["WHERE"], shout(open("word.txt").read()), tag, tools, ctx.map(square, [n]), str(LIMITS[1])]
        far = work.with_options(on="far")
        @flow
        def main(n):
            factor = n + 1
            @step
            def inner(): return square(factor)
            return [far(n).value, inner().value]
        """,
    )
    expected = [["far", "RIVER", "a", [24, 3], [4], "(2.5, -inf)"], 9]
    assert run("result = main(2)")["result"] == expected
    run("main(2)")
    shown = lab.arno("show", "last")
    assert shown.states == ["reused", "reused"]
    again = lab.arno("rerun", "last")
    assert again.result == expected
    assert [step["verdict"] for step in again.steps] == ["identical"] * 2
    assert again.steps[0]["key"] == shown.steps[0]["key"]  # so that a resume finds what has been done


def test_a_ref_in_a_global_is_an_input_and_a_flow_that_cannot_be_recorded_still_runs(lab, kernel, caplog):
    lab.write("note.txt", "well")
    run = kernel(
        "NOTE = source('note.txt', 'restricted')",
        "@step\ndef work(ctx): return ctx.path(NOTE).read_text()",
        "@flow\ndef main(): return work()",
    )
    result = run("result = main()")["result"]
    assert result.value == "well"
    assert result.sensitivity == "restricted"
    assert lab.arno("rerun", "last").result["sensitivity"] == "restricted"
    assert [node["kind"] for node in lab.arno("lineage", "last").json["nodes"]] == ["source", "step"]

    # A flow that uses an object which cannot be recorded runs, but cannot be rerun.
    run("table = object()\n@flow\ndef main(): return table and work()")
    assert run("result = main()")["result"] == result
    assert "cannot be resumed or rerun from its record. It uses table" in caplog.text
    assert "Call the flow again" in lab.text("rerun", "last", expect=2).err
