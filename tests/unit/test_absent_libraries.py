"""A module is imported without the libraries that it lacks, and never so that its meaning changes unannounced."""

import textwrap

import pytest

from arno.code import absent_libraries


def run(tmp_path, source, once_declared=False):
    absent_libraries.tolerate_in(tmp_path, once_declared)
    variables = {"__name__": "study"}
    exec(absent_libraries.compiled(textwrap.dedent(source).encode(), str(tmp_path / "study.py"), variables), variables)
    return variables


def test_what_does_not_use_a_missing_library_works(tmp_path):
    module = run(
        tmp_path,
        '''
        """A study."""
        import json, no_plots as plots
        from no_tensors import Module, tensor
        plots.settings["size"] = 3
        SIZE = 2
        START = tensor(SIZE)
        class Net(Module): pass
        def draw(table: plots.Table, colour=plots.RED): pass
        def count(table: plots.Table | None = None) -> plots.Count: return json.dumps(SIZE)
        ''',
    )
    assert module["count"]() == "2"
    assert module["__doc__"] == "A study."


@pytest.mark.parametrize(("also_sets_up", "is_left_out"), [((), True), (("no_other",), True), (("numpy",), False)])
def test_a_call_is_left_out_only_if_all_that_it_sets_up_is_missing(tmp_path, monkeypatch, also_sets_up, is_left_out):
    monkeypatch.setitem(absent_libraries._ALSO_SETS_UP, "no_plots", also_sets_up)
    source = "import no_plots\nno_plots.set_theme()\nREACHED = True"
    if is_left_out:
        assert run(tmp_path, source)["REACHED"]
    else:
        with pytest.raises(ModuleNotFoundError, match="Line 2 of the flow's file needs no_plots"):
            run(tmp_path, source)


@pytest.mark.parametrize(
    "use", ["sum([1])", "SIZE + 1", "f'{SIZE}'", "SIZE == 1", "bool(SIZE)", "lib.__version__", "list(SIZE)", "Net()"]
)
def test_any_use_of_what_is_missing_names_the_library(tmp_path, use):
    source = f"""
        import no_lib as lib
        from no_lib import sum
        SIZE = 1
        SIZE = lib.size()
        class Net(lib.Module): pass
        def use(): return {use}
    """
    with pytest.raises(ModuleNotFoundError, match="no_lib"):
        run(tmp_path, source)["use"]()


@pytest.mark.parametrize(
    "statement",
    [
        "lib.seed_everything(0)",
        "lib.shuffle(ITEMS)",
        "ITEMS[0] = lib.pi",
        "first = ITEMS.pop(lib.index)",
        "random.seed(lib.seed)",
        "model = register(lib.Model)",
        "@register\ndef f(size=lib.size): pass",
        "for item in ITEMS: lib.show(item)",
        "from no_lib import *",
    ],
)
def test_a_statement_that_could_change_something_else_is_never_left_out(tmp_path, statement):
    with pytest.raises(ModuleNotFoundError, match="no_lib"):
        run(tmp_path, f"import random, no_lib as lib\nITEMS = [1]\ndef register(item): pass\n{statement}")


def test_a_modules_own_fallback_is_kept(tmp_path):
    module = run(tmp_path, "import no_lib\ntry:\n    import no_other\nexcept ImportError:\n    no_other = None")
    assert module["no_other"] is None


def test_a_flow_with_no_packages_fails_at_its_import(tmp_path):
    with pytest.raises(ModuleNotFoundError):
        run(tmp_path, "import no_lib", once_declared=True)
    assert run(tmp_path, "import no_lib\nOPTIONS = dict(packages=[])", once_declared=True)["OPTIONS"]
