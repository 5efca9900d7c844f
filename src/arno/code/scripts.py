"""Telling, without running it, whether a file can hold a flow."""

import ast
import sys
from importlib.machinery import PathFinder
from pathlib import Path

from arno.code.syntax import parse_source


def may_hold_flow(file: Path, name: str | None = None, seen: set[tuple[Path, str | None]] | None = None) -> bool:
    """Tell whether a file uses `arno.flow`, or imports `name` (by default, anything) from a module that does.

    Nothing is imported. A script that cannot be read or parsed gives True, so that importing it reports the fault.
    `seen` is only for the recursion.
    """
    seen = set() if seen is None else seen
    if (file, name) in seen:
        return False
    is_script = not seen
    seen.add((file, name))
    try:
        nodes = list(ast.walk(parse_source(file.read_bytes())))
    except (SyntaxError, ValueError, OSError):
        return is_script  # Importing the script will say what is wrong, and will run nothing.
    if _uses_flow(nodes):
        return True
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                is_wanted = name in (None, alias.asname or alias.name) or alias.name == "*"
                if not is_wanted:
                    continue
                origin = _locate(node.module or "", node.level, file)
                if origin and may_hold_flow(origin, name if alias.name == "*" else alias.name, seen):
                    return True
        elif isinstance(node, ast.Import) and is_script:  # The script may go on with `main = lab.make_flow()`.
            neighbours = (_locate(alias.name, level=1, importer=file) for alias in node.names)
            if any(may_hold_flow(neighbour, None, seen) for neighbour in neighbours if neighbour):
                return True
    return False


def _uses_flow(nodes: list[ast.AST]) -> bool:
    """Tell whether a module, given as all its syntax nodes, uses Arno's `flow` or `flows`."""
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    for node in nodes:
        if isinstance(node, ast.Import) and any(alias.name.partition(".")[0] == "arno" for alias in node.names):
            if attributes & {"flow", "flows"}:
                return True
        elif isinstance(node, ast.ImportFrom):
            module_parts = (node.module or "").split(".")
            if module_parts[0] != "arno":
                continue
            names = {alias.asname or "flow" for alias in node.names if alias.name in ("flow", "*")}
            if names & used or "flows" in (*module_parts, *(alias.name for alias in node.names)):
                return True
    return False


def _locate(module: str, level: int, importer: Path) -> Path | None:
    """Return the source file of a module that `importer` imports with `level` leading dots. Nothing is imported."""
    if not level and module.partition(".")[0] in sys.stdlib_module_names:
        return None
    folders = [str(importer.parents[level - 1])] if 0 < level <= len(importer.parents) else sys.path
    origin = f"{folders[0]}/__init__.py" if level else ""
    for part in filter(None, module.split(".")):
        if not (spec := PathFinder.find_spec(part, folders)):
            return None
        origin = spec.origin or ""
        folders = [f"{folder}/{part}" for folder in folders]
    return Path(origin) if origin.endswith(".py") else None
