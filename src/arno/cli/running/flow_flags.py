"""Turning a flow's parameters into flags, and the flags' text back into values."""

import argparse
import inspect
import json
import types
import typing
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from arno.cli.common_flags import add_overrides, add_upgrade, add_walking_away
from arno.engine.flow_parameters import declared
from arno.errors import Refused, choices
from arno.values import explain


def _is_list(kind: Any) -> bool:
    """Tell whether a parameter is a list, optional or not, whose flag then takes several values."""
    origin = typing.get_origin(kind)
    if list in (kind, origin):
        return True
    is_wrapped = origin in (typing.Annotated, typing.Union, types.UnionType)
    return is_wrapped and _is_list(typing.get_args(kind)[0])


def _is_switch(kind: Any) -> bool:
    """Tell whether a parameter is a bool, optional or not, whose flag then needs no value."""
    is_wrapped = typing.get_origin(kind) in (typing.Annotated, typing.Union, types.UnionType)
    return kind is bool or (is_wrapped and _is_switch(typing.get_args(kind)[0]))


def add_flags(parser: argparse.ArgumentParser, body: Callable[..., Any], without: Collection[str] = ()) -> None:
    """Add a flag for each parameter of a flow's function, except those in `without`.

    A flag may be spelt with hyphens or with underscores. A parameter that is named like one of Arno's own flags gets
    `--flow-NAME` instead.
    """
    for name, (kind, default) in declared(body).items():
        if name in without:
            continue
        notes = [extra.description for extra in getattr(kind, "__metadata__", ()) if isinstance(extra, FieldInfo)]
        required = default is inspect.Parameter.empty
        if not required and default is not None:
            notes.append(f"({default})")
        text = " ".join(filter(None, notes)).replace("%", "%%")  # argparse reads % in a help text as a format
        flags = list(dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"]))
        options: dict[str, Any] = {"dest": f"parameter.{name}", "default": argparse.SUPPRESS, "metavar": name.upper()}
        if _is_switch(kind):
            options |= {"nargs": "?", "const": "true"}
        elif _is_list(kind):
            options |= {"action": "extend", "nargs": "+"}
        if name in ("json", "site", "project", "on", "needs", "conversation", "tool", "detach", "help"):
            flags = [f"--flow-{name}"]  # the plain flag is Arno's own
        parser.add_argument(flags[0], help=text, required=required and len(flags) == 1, **options)
        for spelling in flags[1:]:
            parser.add_argument(spelling, help=argparse.SUPPRESS, **options)


def add_launch_flags(parser: argparse.ArgumentParser, verb: str, body: Callable[..., Any] | None = None) -> None:
    """Add the flags that `arno run` or `arno plan`, as `verb` says, takes beside those of a flow's function."""
    add_overrides(parser)
    if verb == "run":
        add_upgrade(parser)
        add_walking_away(parser, taken=declared(body) if body else ())


def values(arguments: argparse.Namespace, body: Callable[..., Any]) -> dict[str, Any]:
    """Return the flow's parameters that were given as flags, in their declared types. Refuse if one is missing."""
    found = {}
    for name, (kind, default) in declared(body).items():
        flag = f"--{name.replace('_', '-')}"
        text = getattr(arguments, f"parameter.{name}", None)
        if text is not None:
            found[name] = convert(text, kind, flag)
        elif default is inspect.Parameter.empty:
            raise Refused(f"The flow needs {flag}.")
    return found


def changed(body: Callable[..., Any], given: list[tuple[str, str]]) -> dict[str, Any]:
    """Return the parameters that pairs of a name and a text set, in their declared types. Refuse an unknown name."""
    known = declared(body)
    found: dict[str, Any] = {}
    for flag, text in given:
        name = flag.replace("-", "_")
        if name not in known:
            raise Refused(f"The flow has no parameter {flag}. {choices(name, known)}")
        found[name] = convert(text, known[name][0], name)
    return found


def convert(text: str | list[str], kind: Any, flag: str) -> Any:
    """Convert a flag's text to a value of the type `kind`.

    The text is tried as it is, and then as JSON. A list may be given as its items, or as one word of JSON. If neither
    fits the type, refuse in the name of `flag`.
    """
    if _is_list(kind):
        words = [text] if isinstance(text, str) else text
        with suppress(ValueError):
            if len(words) == 1 and isinstance(items := json.loads(words[0]), list | None):
                words = items  # type: ignore[assignment]
        text = words
    try:
        adapter = TypeAdapter(kind)
        return adapter.validate_python(text)
    except ValidationError as error:
        with suppress(ValueError, TypeError):
            return adapter.validate_python(json.loads(text))  # type: ignore[arg-type]
        has_commas = isinstance(text, list) and "," in str(text[:1])
        hint = ". Put spaces between a list's items, not commas." if has_commas else ""
        raise Refused(f"{flag} cannot be {text!r}: {explain(error)}{hint}") from None
    except PydanticUserError:
        raise Refused(f"{flag} has a type that cannot be given on the command line.") from None
