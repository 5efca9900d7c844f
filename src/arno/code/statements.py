"""A module as top-level statements, each with the names that it binds and uses."""

import ast
import copy
import symtable
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from arno.code.project import Module, literal_import

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef

# With any of these, the names in the text no longer say what is used.
_DYNAMIC_NAMES = {"globals", "eval", "exec", "__import__", "import_module"}
_DYNAMIC_ATTRIBUTES = {"import_module", "__subclasses__", "__globals__", "f_globals"}


@dataclass(frozen=True, eq=False)
class Statement:
    node: ast.stmt
    text: str  # without comments, layout, docstrings or Arno's own decorators
    binds: frozenset[str]
    rebinds: frozenset[str]  # through `global`, when it is called
    uses: frozenset[str]  # dotted names that start at a global or at an import
    imports: tuple[tuple[str, str, str], ...]
    calls: frozenset[str]  # what it calls, decorates with or derives from as the module is imported
    acts: bool  # it may do more than bind names
    dynamic: bool


def is_main_guard(node: ast.stmt) -> bool:
    guards = ("__name__ == '__main__'", "'__main__' == __name__")
    return isinstance(node, ast.If) and ast.unparse(node.test) in guards


@lru_cache(maxsize=512)
def statements(module: Module) -> tuple[Statement, ...]:
    """What runs when the module is imported, with each imported name as a statement of its own."""
    nodes: list[ast.stmt] = []
    for node in module.tree.body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                nodes.append(single := copy.copy(node))
                single.names = [alias]
        elif isinstance(node, ast.If) and is_main_guard(node):
            nodes += node.orelse
        elif not (_is_text(node) and b"__doc__" not in module.source):
            nodes.append(node)
    return tuple(describe(module, node) for node in nodes)


def describe(module: Module, original: ast.stmt) -> Statement:
    node = _stripped(module, original)
    text, imports = ast.unparse(node), tuple(module.imports(node))
    binds, rebinds, names = _scope(node, text)
    names |= {alias for alias, _, _ in imports}
    evaluated = [*node.decorator_list] if isinstance(node, Definition) else _calls(node)
    match node:
        case ast.Assign(targets):
            acts = any(isinstance(n, ast.Attribute | ast.Subscript) for t in targets for n in ast.walk(t))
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
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _calls(node: ast.AST) -> list[ast.expr]:
    return [child for child in ast.walk(node) if isinstance(child, ast.Call)]


@lru_cache(maxsize=512)
def _decorators(module: Module) -> frozenset[str]:
    """The spellings of `step` and `flow` in a module."""
    names = set()
    for alias, meaning, _ in module.imports(module.tree):
        if meaning in ("arno.step", "arno.flow"):
            names.add(alias)
        elif meaning == "arno":
            names |= {"step", "flow"} if alias == "*" else {f"{alias}.step", f"{alias}.flow"}
    return frozenset(names)


def _stripped(module: Module, original: ast.stmt) -> ast.stmt:
    node, ours = copy.deepcopy(original), _decorators(module)
    for child in ast.walk(node):
        if isinstance(child, Definition):
            child.decorator_list = [d for d in child.decorator_list if ast.unparse(getattr(d, "func", d)) not in ours]
            if _is_text(child.body[0]) and b"__doc__" not in module.source and b"getdoc" not in module.source:
                child.body = child.body[1:] or [ast.Pass()]
        elif isinstance(child, ast.Call) and ast.unparse(child.func) in ours:
            child.keywords = []
    return node


def _scope(node: ast.stmt, text: str) -> tuple[set[str], set[str], set[str]]:
    """The globals that a statement assigns and reads. A local that shares a global's name is neither."""
    try:
        tables = [symtable.symtable(text, "<statement>", "exec")]
    except SyntaxError:  # a nested function with `nonlocal`, taken out of its parent
        return set(), set(), {child.id for child in ast.walk(node) if isinstance(child, ast.Name)}
    binds, rebinds, reads = set[str](), set[str](), set[str]()
    for table in tables:
        tables += table.get_children()
        for symbol in table.get_symbols():
            top = table is tables[0]
            if (top or symbol.is_declared_global()) and (symbol.is_assigned() or symbol.is_imported()):
                (binds if top else rebinds).add(symbol.get_name())
            # A class body reads the global until it has assigned its own.
            if top or symbol.is_global() or isinstance(table, symtable.Class):
                reads.add(symbol.get_name())
    return binds, rebinds, reads


def chains(node: ast.AST) -> Iterator[str]:
    """The longest dotted name at each place where a name is used."""
    parts, inner = [], node
    while isinstance(inner, ast.Attribute):
        parts.append(inner.attr)
        inner = inner.value
    if isinstance(inner, ast.Name):
        yield ".".join([inner.id, *reversed(parts)])
    else:
        for child in ast.iter_child_nodes(inner):
            yield from chains(child)


def _is_dynamic(node: ast.stmt, names: set[str]) -> bool:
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
