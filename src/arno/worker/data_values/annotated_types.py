"""Reading from a step's annotations what data it takes and gives, and refusing a type that Arno cannot store.

An annotation may be text, and may name a library that is imported only within the step or only for a type checker. So
each is reduced to a `Shape`, and a name that cannot be looked up is judged by its usual spelling.
"""

import ast
import builtins
import collections.abc
import inspect
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from pathlib import PurePath
from typing import Any, Literal

from pydantic import BaseModel

from arno.errors import Refused
from arno.ref import Ref
from arno.worker.data_values.data_kinds import ARRAY, KINDS, STATE_DICT, DataKind, kind_of_class

_ABBREVIATIONS = {"pandas": "pd", "polars": "pl", "pyarrow": "pa", "numpy": "np", "torch": "torch"}
_SPELLINGS = {
    **{f"{name}.{kind.class_name}": kind for kind in KINDS for name in (kind.library, _ABBREVIATIONS[kind.library])},
    **dict.fromkeys(("NDArray", "npt.NDArray", "np.typing.NDArray", "numpy.typing.NDArray"), ARRAY),
}
_JSON_CLASSES = (type(None), int, float, str, list, tuple, Mapping, Ref, PurePath, BaseModel)
_ABSTRACT_MODULES = ("typing", "typing_extensions", "collections.abc", "numbers", "os")
STORABLE = (
    "Arno stores JSON values, Refs, pandas and Polars DataFrames, Arrow tables, NumPy arrays and state dicts, "
    "as in dict[str, torch.Tensor]."
)


@dataclass(frozen=True)
class Shape:
    """What an annotation says of a value."""

    form: Literal["other", "data", "tensor", "unstorable", "list", "tuple", "dict", "union"] = "other"
    members: tuple["Shape", ...] = ()  # A list or a dict has one, a tuple one for each item, a union one for each case.
    kind: DataKind | None = None
    class_name: str = ""  # This is given for a class that cannot be stored.

    def parts(self) -> Iterator["Shape"]:
        """Yield this shape, and every shape within it."""
        yield self
        for member in self.members:
            yield from member.parts()

    @property
    def kinds(self) -> list[DataKind]:
        """The kinds of data that the annotation names anywhere."""
        return [part.kind for part in self.parts() if part.kind]

    @property
    def unstorable(self) -> str | None:
        """The name of the first class in the annotation that cannot be stored, if there is one."""
        return next((part.class_name for part in self.parts() if part.class_name), None)


def shapes_of(function: Callable[..., Any]) -> dict[str, Shape]:
    """Return the shape of each annotated parameter of a function, and under "return" that of its result."""
    plain = inspect.unwrap(function)
    names = getattr(plain, "__globals__", {})
    return {name: _shape(annotation, names) for name, annotation in inspect.get_annotations(plain).items()}


def require_storable_result(step: str, shapes: Mapping[str, Shape]) -> None:
    """Refuse a step that is annotated to return what Arno cannot store."""
    if name := shapes.get("return", Shape()).unstorable:
        raise Refused(
            f"Step {step} is annotated to return a {name}, which cannot be stored. {STORABLE} "
            "Save anything else to a file in ctx.out."
        )


def require_loadable(step: str, parameter: str, shape: Shape, given: Any) -> None:
    """Refuse a result that is given to a parameter whose annotation names only what Arno cannot load."""
    cases = shape.members if shape.form == "union" else (shape,)
    if isinstance(given, Ref) and all(case.class_name for case in cases):
        raise Refused(
            f"Step {step} takes {parameter} as a {shape.unstorable}, which cannot be loaded from a Ref. {STORABLE} "
            "For anything else, annotate it as a Ref, and read ctx.path of that."
        )


def _shape(annotation: Any, names: Mapping[str, Any]) -> Shape:
    """Return the shape of an annotation. `names` are the globals that its text may refer to."""
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        with suppress(SyntaxError):
            return _shape_of_text(ast.parse(annotation.strip(), mode="eval").body, names)
        return Shape()
    origin = typing.get_origin(annotation) or annotation
    if type(origin).__name__ == "TypeAliasType" and getattr(origin, "__name__", "") == "NDArray":
        return Shape("data", kind=ARRAY)
    arguments = [each for each in typing.get_args(annotation) if each is not type(None)]
    return _combined(origin, lambda: [_shape(each, names) for each in arguments if each is not ...])


def _shape_of_text(node: ast.expr, names: Mapping[str, Any]) -> Shape:
    """Return the shape of an annotation that is text. Names are looked up, and nothing is called."""
    if isinstance(node, ast.Constant):
        return _shape(node.value, names) if isinstance(node.value, str) else Shape()
    if isinstance(node, ast.BinOp):
        return _combined(types.UnionType, lambda: _shapes_of_texts([node.left, node.right], names))
    head = node.value if isinstance(node, ast.Subscript) else node
    spelling = ast.unparse(head)
    first, *attributes = spelling.split(".")
    try:
        found = names[first] if first in names else getattr(builtins, first, None) or getattr(typing, first)
        for attribute in attributes:
            found = getattr(found, attribute)
    except (AttributeError, ImportError):
        return _of_kind(_SPELLINGS[spelling]) if spelling in _SPELLINGS else Shape()
    if not isinstance(node, ast.Subscript) or type(found).__name__ == "TypeAliasType":
        # An alias may refer to itself, so its own name means nothing within it.
        return Shape() if isinstance(found, str) else _shape(found, {**names, first: None})
    arguments = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    return _combined(typing.get_origin(found) or found, lambda: _shapes_of_texts(arguments, names))


def _shapes_of_texts(nodes: list[ast.expr], names: Mapping[str, Any]) -> list[Shape]:
    """Return the shapes of a generic type's arguments, without those that are None or an ellipsis."""
    return [_shape_of_text(node, names) for node in nodes if ast.unparse(node) not in ("None", "...")]


def _combined(origin: Any, arguments: Callable[[], list[Shape]]) -> Shape:
    """Return the shape of a class or a generic type. `arguments` gives the shapes of what is in its brackets."""
    if origin is typing.Annotated:
        return arguments()[0]
    if origin is typing.Union or origin is typing.Optional or origin is types.UnionType:
        cases = arguments()
        return cases[0] if len(cases) == 1 else Shape("union", tuple(cases))
    if not isinstance(origin, type):
        return Shape()
    if kind := kind_of_class(origin):
        return _of_kind(kind)
    if issubclass(origin, Mapping):
        values = tuple(arguments()[1:2])
        is_state_dict = bool(values) and values[0].form == "tensor"
        return Shape("data", kind=STATE_DICT) if is_state_dict else Shape("dict", values)
    if origin is tuple:
        return Shape("tuple", tuple(arguments()))
    if origin in (list, collections.abc.Sequence, collections.abc.Iterable, collections.abc.Collection):
        return Shape("list", tuple(arguments()))
    return Shape() if _may_be_stored(origin) else Shape("unstorable", class_name=origin.__name__)


def _of_kind(kind: DataKind) -> Shape:
    """Return the shape of a kind's class. A tensor is stored only as a member of a state dict."""
    return Shape("tensor", class_name="Tensor") if kind is STATE_DICT else Shape("data", kind=kind)


def _may_be_stored(given: type) -> bool:
    """Tell whether some value of a class, or of a class that derives from it, could be a step's result."""
    if given is object or given.__module__ in (*_ABSTRACT_MODULES, "numpy") or getattr(given, "_is_protocol", False):
        return True
    if issubclass(given, _JSON_CLASSES) or is_dataclass(given):
        return True
    return any(issubclass(each, _JSON_CLASSES) or is_dataclass(each) for each in type.__subclasses__(given))
