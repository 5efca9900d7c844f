"""A module as top-level statements, each with the names that it binds and uses."""

import ast
import copy
import symtable
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from arno.code.user_code import Module, literal_import

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef

# With any of these, the names in the text no longer say what is used.
_DYNAMIC_NAMES = {"globals", "eval", "exec", "__import__", "import_module"}
_DYNAMIC_ATTRIBUTES = {"import_module", "__subclasses__", "__globals__", "f_globals"}


@dataclass(frozen=True, eq=False)
class Statement:
    """One top-level statement of a module, with what the statement defines and depends on."""

    node: ast.stmt
    text: str  # The source without comments, layout, docstrings or Arno's own decorators.
    binds: frozenset[str]
    rebinds: frozenset[str]  # The names that its functions assign through `global` when they are called.
    uses: frozenset[str]  # The dotted names that start at a global or at an import.
    imports: tuple[tuple[str, str, str], ...]
    calls: frozenset[str]  # The names that it calls or decorates with while the module is imported.
    acts: bool  # Whether it may do more than bind names.
    dynamic: bool  # Whether it may use names that its text does not show, as `eval` does.


def is_main_guard(node: ast.stmt) -> bool:
    """Tell whether a statement is `if __name__ == "__main__":`."""
    guards = ("__name__ == '__main__'", "'__main__' == __name__")
    return isinstance(node, ast.If) and ast.unparse(node.test) in guards


@lru_cache(maxsize=512)
def statements(module: Module) -> tuple[Statement, ...]:
    """Return the statements that run when a module is imported. Each imported name gets a statement of its own."""
    nodes: list[ast.stmt] = []
    for node in module.tree.body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                single = copy.copy(node)
                single.names = [alias]
                nodes.append(single)
        elif isinstance(node, ast.If) and is_main_guard(node):
            nodes += node.orelse
        elif not _is_text(node) or b"__doc__" in module.source:
            nodes.append(node)
    return tuple(describe(module, node) for node in nodes)


def describe(module: Module, original: ast.stmt) -> Statement:
    """Work out which names one statement of a module binds, uses and calls."""
    node = _stripped(module, original)
    text = ast.unparse(node)
    imports = tuple(module.imports(node))
    binds, rebinds, names = _scope(node, text)
    names |= {alias for alias, _, _ in imports}
    evaluated = [*node.decorator_list] if isinstance(node, Definition) else _calls(node)
    match node:
        case ast.Assign(targets):
            target_parts = (part for assigned in targets for part in ast.walk(assigned))
            acts = any(isinstance(part, ast.Attribute | ast.Subscript) for part in target_parts)
        case ast.AnnAssign(target) | ast.AugAssign(target):
            acts = not isinstance(target, ast.Name) or isinstance(node, ast.AugAssign)
        case ast.Import() | ast.ImportFrom():
            acts = node.names[0].name == "*" or getattr(node, "module", "") == "__future__"
        case _:
            acts = not isinstance(node, Definition) or node.name == "__getattr__"
    return Statement(
        node=original,
        text=text,
        binds=frozenset(binds),
        rebinds=frozenset(rebinds),
        uses=frozenset(chain for chain in chains(node) if chain.partition(".")[0] in names),
        imports=imports,
        calls=frozenset(chain for each in evaluated for chain in chains(getattr(each, "func", each))),
        acts=acts,
        dynamic=_is_dynamic(node, names),
    )


def _is_text(node: ast.stmt) -> bool:
    """Tell whether a statement is a bare constant, such as a docstring."""
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _calls(node: ast.AST) -> list[ast.expr]:
    """Return every call expression in a syntax tree, however deeply nested."""
    return [child for child in ast.walk(node) if isinstance(child, ast.Call)]


@lru_cache(maxsize=512)
def _decorators(module: Module) -> frozenset[str]:
    """Return the names by which a module refers to Arno's `step` and `flow`."""
    names = set()
    for alias, meaning, _ in module.imports(module.tree):
        if meaning in ("arno.step", "arno.flow"):
            names.add(alias)
        elif meaning == "arno":
            names |= {"step", "flow"} if alias == "*" else {f"{alias}.step", f"{alias}.flow"}
    return frozenset(names)


def _stripped(module: Module, original: ast.stmt) -> ast.stmt:
    """Return a copy of a statement without Arno's decorators and their options.

    Docstrings are removed too, unless the module may read them.
    """
    node = copy.deepcopy(original)
    arno_decorators = _decorators(module)
    for child in ast.walk(node):
        if isinstance(child, Definition):
            child.decorator_list = [
                decorator
                for decorator in child.decorator_list
                if ast.unparse(getattr(decorator, "func", decorator)) not in arno_decorators
            ]
            if _is_text(child.body[0]) and b"__doc__" not in module.source and b"getdoc" not in module.source:
                child.body = child.body[1:] or [ast.Pass()]
        elif isinstance(child, ast.Call) and ast.unparse(child.func) in arno_decorators:
            child.keywords = []
    return node


def _scope(node: ast.stmt, text: str) -> tuple[set[str], set[str], set[str]]:
    """Return the globals that a statement binds, those that it rebinds through `global`, and those that it reads.

    A function's local variable that shares a global's name is in none of the three sets.
    """
    try:
        tables = [symtable.symtable(text, "<statement>", "exec")]
    except SyntaxError:  # This is a nested function with `nonlocal`, taken out of its parent.
        return set(), set(), {child.id for child in ast.walk(node) if isinstance(child, ast.Name)}
    binds: set[str] = set()
    rebinds: set[str] = set()
    reads: set[str] = set()
    for table in tables:
        tables += table.get_children()
        for symbol in table.get_symbols():
            is_top_level = table is tables[0]
            if symbol.is_assigned() or symbol.is_imported():
                if is_top_level:
                    binds.add(symbol.get_name())
                elif symbol.is_declared_global():
                    rebinds.add(symbol.get_name())
            # A class body reads the global until it has assigned its own.
            if is_top_level or symbol.is_global() or isinstance(table, symtable.Class):
                reads.add(symbol.get_name())
    return binds, rebinds, reads


def chains(node: ast.AST) -> Iterator[str]:
    """Yield the longest dotted name, such as `np.linalg.norm`, at each place within a node where a name is used."""
    parts: list[str] = []
    inner = node
    while isinstance(inner, ast.Attribute):
        parts.append(inner.attr)
        inner = inner.value
    if isinstance(inner, ast.Name):
        yield ".".join([inner.id, *reversed(parts)])
    else:
        for child in ast.iter_child_nodes(inner):
            yield from chains(child)


def _is_dynamic(node: ast.stmt, names: set[str]) -> bool:
    """Tell whether a statement may reach code that its text does not name, as through `eval` or `sys.modules`."""
    resolved = {id(call.func) for call in ast.walk(node) if isinstance(call, ast.Call) and literal_import(call)}
    for child in ast.walk(node):
        match child:
            case ast.Name(name) if name in _DYNAMIC_NAMES & names and id(child) not in resolved:
                return True
            case ast.Attribute(attr=name) if name in _DYNAMIC_ATTRIBUTES and id(child) not in resolved:
                return True
            case ast.Attribute(ast.Name("sys"), "modules") | ast.FunctionDef("__init_subclass__"):
                return True
            case ast.keyword("metaclass"):
                return True
    return False
