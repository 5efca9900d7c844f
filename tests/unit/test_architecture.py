"""The shape that docs/architecture.md describes. Imports within functions count, and those only for types do not."""

import ast
import re
from graphlib import TopologicalSorter

from support.lab import REPOSITORY, SOURCE_FOLDERS

LAYERS = [
    "cli",
    "portal",
    "governance",
    "flows",
    "tasks",
    "collection",
    "models",
    "services",
    "engine",
    "environments",
    "documents placement backends catalog worker",
    "code",
    "namespace",
]
FILES = {
    f"{package}/{file.relative_to(REPOSITORY / folder).with_suffix('')}".replace("/", ".").removesuffix(
        ".__init__"
    ): file
    for folder, package in SOURCE_FOLDERS.items()
    for file in (REPOSITORY / folder).rglob("*.py")
}


def imports_in(node):
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (full if (full := f"{node.module}.{alias.name}") in FILES else node.module for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports_in(child)


IMPORTS = {module: set(imports_in(ast.parse(file.read_text()))) for module, file in FILES.items()}


def files_with(pattern):
    return {module for module, file in FILES.items() if re.search(pattern, file.read_text())}


def test_no_modules_import_each_other_in_a_circle():
    own = {module: imported & FILES.keys() for module, imported in IMPORTS.items()}
    assert "arno.namespace.jobs" in own["arno.worker.supervisor"]
    assert set(TopologicalSorter(own).static_order()) == set(FILES)  # a circle raises, and is named


def test_imports_point_one_way():
    def rank(module):
        return next((n for n, names in enumerate(LAYERS) if module.split(".")[1] in names.split()), len(LAYERS))

    pairs = ((own, name) for own in FILES.keys() - {"arno", "arno.__main__"} for name in IMPORTS[own])
    assert {(own, name) for own, name in pairs if name.startswith("arno.") and rank(name) < rank(own)} == set()


def test_one_folder_imports_prefect():
    importers = {module for module, imported in IMPORTS.items() if any(re.match(r"prefect\b", n) for n in imported)}
    assert {module.rpartition(".")[0] for module in importers} == {"arno.engine.prefect"}


def test_no_object_has_its_class_swapped():
    assert files_with(r"\.__class__ = ") == set()


def test_only_backends_test_the_kind_of_a_target():
    testers = files_with(r"""kind (==|!=|in|not in) \(?"(process|ray|slurm|kubernetes)""")
    assert {module for module in testers if not module.startswith("arno.backends")} == set()


def test_the_built_in_steps_and_flows_use_no_internals():
    built_in = [module for module in FILES if module.startswith(("arno.tasks", "arno.flows"))]
    built_in.remove("arno.flows.rerun_flow")  # it has no step: it is `arno rerun` for Prefect's UI
    internal = re.compile(r"arno\.(engine|worker|backends|namespace|placement|code|catalog)\b")
    assert {(module, name) for module in built_in for name in IMPORTS[module] if internal.match(name)} == set()
    assert files_with(r"\bctx\._") & set(built_in) == set()
