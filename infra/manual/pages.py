"""This module makes the Markdown of the reference pages from the code."""

import argparse
import inspect
import json
import re
import textwrap
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import Any, get_overloads

import arno
from arno import flows, tasks
from arno.cli import parser
from arno.cli.running import exec_command as exec_command
from arno.cli.running import flow_flags, place_command
from arno.collection.search.hits import Hit, Hits
from arno.engine.step import Step
from arno.site import kinds, site_file
from arno.values import Settings, show_size

FOLDER = Path(__file__).parents[2] / "docs/reference"
_MADE = "<!-- Written by `make reference` from the code. Change the code, and not this file. -->"

_COMMANDS = """\
```sh
arno run survey.py --folder texts --word bank --json
```

This page lists every command with its flags, as `arno COMMAND --help` does. A default is given in brackets.
[JSON, exit status and settings](json.md) describes what scripts can rely on.

A flow's parameters become flags of `arno run` and `arno plan`. Give a list as several words, or as one word of JSON,
and a dict as JSON. A parameter that is named like one of Arno's own flags is given as `--flow-NAME`.

Every command takes these flags:"""

_PYTHON = """\
```python
from arno import Context, Needs, Ref, flow, publish, source, step
```

This page lists the public names of `arno`, `arno.flows` and `arno.tasks`. A program that is written against them keeps
working in later releases. [Write steps and flows](../guides/steps.md) shows them in use."""

_SITE = """\
```sh
arno site init site.toml
```

That writes a site file with every key and an example of its value. This page lists the keys by table, and
[Set up a site](../guides/site.md) shows how to choose them. `{user}` and `{project}` are filled in everywhere. A size
has a unit, as in `"16GB"`."""


def pages() -> dict[str, str]:
    """Return the Markdown of each generated page, by the name of its file."""
    parts = {
        "commands.md": ["# Commands", _MADE, _COMMANDS, *_commands()],
        "python.md": ["# Python API", _MADE, _PYTHON, *_python()],
        "site-file.md": ["# The site file", _MADE, _SITE, *_site_file()],
    }
    return {name: "\n\n".join(filter(None, blocks)) + "\n" for name, blocks in parts.items()}


def _table(headers: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """Return a Markdown table, or an empty text if there are no rows."""
    lines = []
    for row in (headers, *rows):
        cells = (cell.replace("|", "\\|") for cell in row)
        lines.append("| " + " | ".join(cells) + " |")
    header, *body = lines
    if not body:
        return ""
    rule = "|---" * (header.count(" | ") + 1) + "|"
    return "\n".join([header, rule, *body])


def _sentence(text: str | None) -> str:
    """Return a description as a sentence in Markdown, with a full stop, and a capital unless it starts with a name."""
    assert text, "everything that is public needs a description"
    if not re.match(r"\S*[A-Z_]", text):
        text = text[0].upper() + text[1:]
    text = re.sub(r"(`.*?`)|\*", lambda found: found[1] or r"\*", text)  # Within code, a star needs no escape.
    return text if text.endswith(".") else f"{text}."


def _commands() -> Iterator[str]:
    """Yield the blocks of the page of commands: the common flags, and then each command and each built-in flow."""
    top = parser.build()
    common = {action.dest for action in top._actions}
    yield _flags(top, {"help", "version"})
    for name, command in _leaves(top):
        command.load_flags()
        if name == "place":
            command = place_command.flags()
        elif name == "exec":
            command = exec_command.flags()
        elif name in ("run", "plan"):
            flow_flags.add_launch_flags(command, name)
        yield f"## arno {name} FLOW" if name in ("run", "plan") else f"## arno {name}"
        yield _sentence(command.description)
        yield _flags(command, common)
        if name == "run":
            for flow_name in flows.__all__:
                flow = getattr(flows, flow_name)
                flow_parser = argparse.ArgumentParser()
                flow_flags.add_flags(flow_parser, flow.body)
                yield f"## arno run {flow.name}"
                yield flow.description
                yield _flags(flow_parser, common)


def _leaves(group: argparse.ArgumentParser) -> Iterator[tuple[str, argparse.ArgumentParser]]:
    """Yield the full name and the parser of each command under `group` that has no subcommands of its own."""
    for action in group._actions:
        if not isinstance(action, argparse._SubParsersAction):
            continue
        for name, command in action.choices.items():
            subcommands = [(f"{name} {inner}", leaf) for inner, leaf in _leaves(command)]
            yield from subcommands or [(name, command)]


def _flags(command: argparse.ArgumentParser, left_out: set[str]) -> str:
    """Return the table of a command's arguments, without the hidden ones and those whose `dest` is in `left_out`."""
    rows = []
    for action in command._actions:
        if action.dest in left_out or action.help == argparse.SUPPRESS or action.nargs == argparse.PARSER:
            continue
        value = "" if action.nargs == 0 else str(action.metavar or action.dest.upper())
        if action.nargs == "?":
            value = f"[{value}]"
        elif action.nargs == "+":
            value = f"{value}..."
        choices = f" One of {', '.join(f'`{each}`' for each in action.choices)}." if action.choices else ""
        words = _sentence(action.help).replace("%%", "%") + choices
        usage = " ".join([*action.option_strings[:1], value]).strip()
        rows.append((f"`{usage}`", words))
    return _table(("Argument", "Meaning"), rows)


def _python() -> Iterator[str]:
    """Yield the blocks of the Python API's page: the functions, the classes, and the built-in flows and steps."""
    public = {name: getattr(arno, name) for name in arno.__all__} | {"Step": Step, "Hit": Hit, "Hits": Hits}
    yield "## Functions"
    for name in sorted(name for name, value in public.items() if inspect.isfunction(value)):
        yield from _function(f"arno.{name}", public[name])
    for name in sorted(name for name, value in public.items() if inspect.isclass(value)):
        yield from _class(name, public[name])
    yield "## Built-in flows"
    yield "Their parameters are those of [the commands](commands.md#arno-run-index)."
    for name in flows.__all__:
        yield from _function(f"arno.flows.{name}", getattr(flows, name).body, typed=False)
    yield "## Built-in steps"
    for name in tasks.__all__:
        yield from _function(f"arno.tasks.{name}", getattr(tasks, name))


def _class(name: str, kind: type) -> Iterator[str]:
    """Yield the blocks that describe a class and those of its public methods and properties that have a docstring."""
    yield from (f"## {name}", _doc(kind))
    if kind is arno.Needs:
        yield _keys(kind, "Field")
    members: dict[str, Any] = {}
    for base in reversed(kind.__mro__):
        if "arno" in base.__module__:
            members.update(vars(base))
    for key, value in members.items():
        if key.startswith("_") or (kind is arno.Site and key != "load"):
            continue
        function = value.fget if isinstance(value, property) else getattr(value, "__func__", value)
        if not (inspect.isfunction(function) and function.__doc__):
            continue
        if isinstance(value, property):
            yield f"### {name}.{key}"
            yield _doc(function)
        else:
            yield from _function(f"{name}.{key}", function)


def _function(name: str, function: Any, typed: bool = True) -> Iterator[str]:
    """Yield a function's heading, signature and docstring. Unless `typed`, the parameters are shown without types."""
    if function is arno.step:  # The options of `step` are in its last overload.
        signature = inspect.signature(get_overloads(function)[-1]).replace(return_annotation=inspect.Signature.empty)
    elif isinstance(function, Step):
        signature = function.signature.replace(return_annotation=arno.Ref)
    else:
        signature = inspect.signature(function)
    parameters = [parameter for parameter in signature.parameters.values() if parameter.name not in ("self", "cls")]
    if not typed:
        parameters = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    module_prefix = r"\b(arno|collections|os|pathlib|typing)\.([a-z_]+\.)*"
    text = re.sub(module_prefix, "", str(signature.replace(parameters=parameters)))
    call = textwrap.fill(name.rpartition(".")[2] + text, 110, subsequent_indent="    ")
    yield from (f"### {name}", f"```text\n{call}\n```", _doc(function))


def _doc(thing: Any) -> str:
    """Return the docstring of something public without its indentation, and assert that there is one."""
    assert thing.__doc__, f"{thing} is public, and needs a docstring"
    return inspect.cleandoc(thing.__doc__)


def _site_file() -> Iterator[str]:
    """Yield the blocks of the site file's page: a heading and a table of keys for each of the file's tables."""
    for table, model in site_file.TABLES.items():
        yield f"## `[{table}]`" if table else "## Above the first table"
        yield _keys(model, "Key")
    for kind in kinds.built_in():
        for table, model in site_file.tables_of(kind).items():
            if table != "targets.NAME":
                yield f"## `[{table}]`"
                yield _keys(model, "Key")
            elif model is not site_file.Target:
                yield f'## `[{table}]` with `kind = "{kind}"`'
                yield _keys(model, "Key", but=site_file.Target.model_fields)


def _keys(model: type[Settings], heading: str, but: Container[str] = ()) -> str:
    """Return a table of a model's fields, apart from those in `but`. `heading` is the title of the first column."""
    rows = []
    for key, field in model.model_fields.items():
        if key in but:
            continue
        default = "" if field.is_required() or isinstance(field.default, Settings) else field.default
        if key.endswith("limit") or key == "default_memory":
            default = show_size(default).replace(" ", "")
        shown = f"`{json.dumps(default)}`" if default or default is False else ""
        is_required = field.is_required() and model is not site_file.Site
        rows.append((f"`{key}`", "required" if is_required else shown, _sentence(field.description)))
    return _table((heading, "Default", "Meaning"), rows)
