"""Telling, without running it, whether a file can hold a flow."""

import ast
import sys
from importlib.machinery import PathFinder
from pathlib import Path


def may_hold_flow(file: Path, name: str | None = None, seen: set[tuple[Path, str | None]] | None = None) -> bool:
    """Whether it uses `arno.flow`, or imports `name`, by default anything, from a module that does."""
    seen = set() if seen is None else seen
    if (file, name) in seen:
        return False
    is_script = not seen
    seen.add((file, name))
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError, OSError):
        return is_script  # importing it says what is wrong, and runs nothing
    if _uses_flow(nodes):
        return True
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            for alias in (each for each in node.names if name in (None, each.asname or each.name) or each.name == "*"):
                origin = _locate(node.module or "", node.level, file)
                if origin and may_hold_flow(origin, name if alias.name == "*" else alias.name, seen):
                    return True
        elif isinstance(node, ast.Import) and is_script:  # as in `main = lab.make_flow()`
            beside = (each for alias in node.names if (each := _locate(alias.name, 1, file)))
            if any(may_hold_flow(each, None, seen) for each in beside):
                return True
    return False


def _uses_flow(nodes: list[ast.AST]) -> bool:
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    for node in nodes:
        if isinstance(node, ast.Import) and any(alias.name.partition(".")[0] == "arno" for alias in node.names):
            if attributes & {"flow", "flows"}:
                return True
        elif isinstance(node, ast.ImportFrom) and (module := (node.module or "").split("."))[0] == "arno":
            names = {alias.asname or "flow" for alias in node.names if alias.name in ("flow", "*")}
            if names & used or "flows" in (*module, *(alias.name for alias in node.names)):
                return True
    return False


def _locate(module: str, level: int, importer: Path) -> Path | None:
    """A module's source. No package is imported on the way."""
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
