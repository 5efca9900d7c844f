"""`arno exec` runs one command as a step, once or at each of many points, without the user writing a flow."""

import argparse
import os
import re
import shlex
import tempfile
from pathlib import Path
from typing import Any

from arno.cli.common_flags import add_overrides, add_upgrade, add_walking_away, pairs
from arno.cli.parser import Parser
from arno.cli.printing import output
from arno.cli.running import (
    detached_start,
    exec_files,
    exec_inputs,
    exec_points,
    exec_resuming,
    exec_stdin,
    launching,
    place_command,
)
from arno.cli.running.exec_points import BUILT_IN, Point, as_format
from arno.code import command_files, functions
from arno.code.program_names import program_of, python_starts
from arno.engine.runs.launch_options import Launch
from arno.engine.workspace import Workspace
from arno.environments.declarations import script_header
from arno.errors import Refused, some
from arno.governance import restricted_commands
from arno.system.secret_shapes import looks_secret
from arno.values import Level, as_name
from arno.worker import printed_metrics


def flags() -> Parser:
    """Return the parser for the flags that come before `--`."""
    parser = Parser(
        prog="arno exec",
        usage="arno exec [FLAG ...] -- COMMAND ...",
        description="Run one command as a step, with no flow. In the command, which follows --, {out} is the folder "
        "for its results, {cpus} and {gpus} are what it was given, and {NAME} is an input or a value of the point. "
        "{resume:WORDS} gives those words only to an attempt whose checkpoint has been restored.",
    )

    def repeated(flag: str, metavar: str, text: str) -> None:
        parser.add_argument(flag, action="append", default=[], metavar=metavar, help=f"{text}; may be repeated")

    places = "a file, a folder, a URI, RELEASE[@VERSION][/PART], or a call's result, as in last:train[min:loss]"
    repeated("--input", "NAME=PLACE", f"data to read: {places}")
    parser.add_argument(
        "--files", action="extend", nargs="+", default=[], metavar="FILE", help="more to keep with the run, for reruns"
    )
    parser.add_argument(
        "--packages",
        action="extend",
        nargs="+",
        default=[],
        metavar="PACKAGE",
        help="run it with these packages and no others: requirements, or files that list them; "
        "by default, those in the script's PEP 723 header",
    )
    add_upgrade(parser)
    repeated("--grid", "NAME=VALUE,...", "run it for each of these values")
    parser.add_argument("--points", metavar="FILE", help="run it for each row of a CSV file")
    parser.add_argument("--checkpoints", metavar="FOLDER", help="the folder that it saves to and resumes from")
    repeated("--metrics", "PATH", "its CSV, JSONL or TensorBoard log")
    repeated("--metrics-pattern", "REGEX", "take a metric for each named group from the lines that it prints")
    parser.add_argument(
        "--launcher", choices=("torchrun", "mpi", "ray"), help="start a process for each rank, or a Ray cluster"
    )
    repeated("--env", "NAME|VARIABLE=VALUE", "the site's environment to run in, or a variable to set")
    parser.add_argument("--publish", metavar="NAME", help="make a release of the results")
    parser.add_argument("--name", help="what to call the step (the script's name)")
    parser.add_argument("--retries", type=int, default=0, metavar="N", help="how often to repeat it if it fails (0)")
    parser.add_argument("--timeout-minutes", type=float, metavar="MINUTES", help="stop an attempt that runs longer")
    parser.add_argument("--no-reuse", action="store_true", help="run it even if its result is recorded")
    add_walking_away(parser)
    place_command.add_needs(parser)
    add_overrides(parser, "[STEP=]TARGET")
    return parser


def execute_command(arguments: argparse.Namespace) -> int:
    """Run the command after `--` as a step at each point, from a copy of its files. Return the run's exit status.

    A command that names restricted data runs as restricted, with a warning. With `--sensitivity restricted`, the
    project also remembers the files that the command names or reads as restricted.
    """
    parser = flags()
    given, stray = parser.parse_known_args(arguments.rest, arguments)
    if not arguments.program:
        parser.error("give the command after --, as in: arno exec -- python train.py")
    if stray:
        parser.error(f"unrecognized arguments: {' '.join(stray)}")
    if detached_start.is_wanted(given):
        return detached_start.start(given)
    words = [_relative_script(word) for word in arguments.program]
    workspace = Workspace(arguments.site)
    points = exec_points.points(given.grid, given.points)
    first_words = exec_resuming.at_first(words)
    if not first_words:
        parser.error("the command has no words but {resume:...}")
    commands_run = [[exec_points.filled(word, point) for word in first_words] for point in points]
    name = given.name or _name_of(commands_run[0])
    settings = _settings(given, words, points)
    inputs = {key: exec_inputs.located(workspace, where, points[0]) for key, where in settings["inputs"].items()}
    earlier_calls = exec_inputs.calls_named(workspace, inputs.values(), points)
    settings |= {"inputs": inputs, "results": {place: call.ref for place, call in earlier_calls.items()}}
    if packages := _packages_of(commands_run, given.packages):
        settings["step"]["packages"] = packages
    given.on = [text if "=" in text else f"{name}={text}" for text in given.on]
    options = launching.overrides(given, Launch(site=workspace.site))
    named_paths = _named_paths(given, commands_run)
    is_declared_restricted = given.sensitivity == "restricted"
    # Otherwise the command's words would be stored as internal before it is seen to open a restricted file.
    options.restricts_calls = is_declared_restricted or any(map(workspace.restricted_places.holds, named_paths))
    options.restricts_calls |= any(call.is_restricted for call in earlier_calls.values())
    if options.restricts_calls and not is_declared_restricted:
        output.warning(
            "The command names restricted data, so it runs as restricted. For what it prints: arno logs last"
        )
    with tempfile.TemporaryDirectory(prefix="arno-code-") as folder:
        # These are glob patterns for where the command writes: each placeholder but {out} becomes a wildcard.
        written = [re.sub(r"\{(?!out\})[\w-]+\}", "*", text) for text in (given.checkpoints, *given.metrics) if text]
        own_places = [*written, *settings["options"]["links"]]
        copy = exec_files.make(
            workspace,
            commands_run,
            flags=given,
            own_places=own_places,
            inputs=settings["inputs"].values(),
            to=Path(folder).resolve(),
        )
        if clash := set(settings["options"]["links"]).intersection(copy.files):
            raise Refused(f"{some(clash)} is both an input and one of the command's own files. Rename the input.")
        settings["step"] |= {"files": copy.files, "command": own_places}
        settings["options"] |= {"roots": copy.roots, "script": copy.script_digest}
        sensitivity: Level = given.sensitivity or "internal"
        settings["stdin"] = exec_stdin.taken(workspace, sensitivity, has_launcher=bool(given.launcher))
        settings["options"] = {key: value for key, value in settings["options"].items() if value}
        options.code_folder = os.path.realpath(folder)
        options.copied_from = str(copy.original)
        flow = functions.import_file(copy.flow.stem, copy.flow).run_command
        values = {"name": name, "command_line": shlex.join(words), "points": points, "settings": settings}
        if is_declared_restricted:
            restricted_commands.remember_named(workspace, named_paths, programs=map(program_of, commands_run))
        error = launching.execute(flow, values, options)
    if is_declared_restricted and options.run_id:
        restricted_commands.remember_found(workspace, options.run_id)
    if error and given.publish:
        output.warning(f"{given.publish} is not published, since not every point has a result.")
    return launching.report(arguments, workspace, options, error)


def _packages_of(commands_run: list[list[str]], given: list[str]) -> list[str]:
    """Return the packages of a command: those `given`, or else the scripts that declare theirs in a PEP 723 header.

    A Python that is named by its path has its own libraries. So its script's header is passed over, and any `given`
    packages are refused.
    """
    starts = list(dict.fromkeys(start for words in commands_run for start in python_starts(words)))
    by_path = [python for python, _ in starts if "/" in python and os.path.isfile(python)]
    if given and by_path:
        raise Refused(f"{by_path[0]} would not have the packages. Write python in its place, or leave --packages out.")
    scripts = [words[0] for words in commands_run]
    scripts += [script for python, script in starts if script and python not in by_path]
    present = [each for each in dict.fromkeys(scripts) if each.endswith(".py") and os.path.isfile(each)]
    with_headers = [each for each in present if script_header(Path(each))]
    if given and (replaced := [each for each in with_headers if each not in given]):
        output.warning(f"--packages replaces the header of {replaced[0]}. To have both, name that file among them.")
    return given or with_headers


def _named_paths(given: argparse.Namespace, commands_run: list[list[str]]) -> list[str]:
    """Return the absolute paths of the table of points, and of the files and folders that the command names."""
    words = {word for each in commands_run for word in each}
    texts = {*words, *(word.partition("=")[2] for word in words), *given.grid, *given.files, given.points or ""}
    paths = (os.path.abspath(os.path.expanduser(text)) for text in texts if text and "\0" not in text)
    return list(filter(os.path.exists, paths))


def _settings(given: argparse.Namespace, words: list[str], points: list[Point]) -> dict[str, Any]:
    """Check the flags against the command and its points, and return the `settings` that the exec flow takes.

    Refuse a name that is invalid or given twice, several environments, anything that looks like a secret, and points
    whose values the command does not use.
    """
    named = pairs(given.input, "--input", "NAME=PLACE")
    inputs = dict(named)
    variables = dict(pairs([text for text in given.env if "=" in text], "--env", "NAME or VARIABLE=VALUE"))
    environments = [text for text in given.env if "=" not in text]
    names = [*(name for name, _ in named), *points[0]]
    for name in names:
        exec_points.require_name(name)
        if names.count(name) > 1:
            raise Refused(f"{name} is given twice, as an input or a value of the points.")
    if len(environments) > 1:
        raise Refused(f"--env names the environments {some(environments)}. Give one, and variables as NAME=VALUE.")
    of_flags = [*variables.values(), *inputs.values(), given.checkpoints or "", *given.metrics]
    resuming = _resuming_words(words, of_flags, has_checkpoints=bool(given.checkpoints))
    words = exec_resuming.at_first(words)
    _refuse_secrets([*words, *resuming], [*of_flags, *given.packages], variables, points)
    printed_metrics.compiled(given.metrics_pattern)  # This refuses a faulty pattern before anything is queued.
    used = {name for text in [*words, *resuming, *of_flags] for name in exec_points.names_in(text)}
    known = [*names, *BUILT_IN]
    _require_used(given.grid, points, used)
    needs = place_command.needs_of(given)
    return {
        "words": [as_format(word, known) for word in words],
        "inputs": {name: as_format(os.path.expanduser(where), points[0]) for name, where in inputs.items()},
        "options": {
            "links": sorted(inputs.keys() - used),
            "variables": {name: as_format(value, known) for name, value in variables.items()},
            "checkpoints": as_format(given.checkpoints or "", known),
            "resume_argv": [as_format(word, known) for word in resuming],
            "metrics": [as_format(path, known) for path in given.metrics],
            "launcher": given.launcher,
        },
        "metrics_patterns": given.metrics_pattern,
        "needs": needs.but(resumable=needs.resumable or bool(given.checkpoints)).model_dump(exclude_defaults=True),
        "step": {
            "env": environments[0] if environments else "default",
            "retries": given.retries,
            "timeout_minutes": given.timeout_minutes,
            "reuse": not given.no_reuse,
        },
        "sensitivity": given.sensitivity,
        "publish": given.publish and as_name(given.publish, "release"),
    }


def _resuming_words(words: list[str], of_flags: list[str], has_checkpoints: bool) -> list[str]:
    """Return the command for an attempt that has a checkpoint, or no words if the command has no `{resume:...}`."""
    if exec_resuming.occurs_in(of_flags):
        raise Refused("{resume:...} works only in the command. To set a variable: -- env {resume:NAME=VALUE} COMMAND")
    if not exec_resuming.occurs_in(words):
        return []
    if not has_checkpoints:
        raise Refused("{resume:...} needs --checkpoints, the folder that the command saves to.")
    return exec_resuming.on_resuming(words)


def _require_used(grids: list[str], points: list[Point], used: set[str]) -> None:
    """Refuse points whose values the command never uses, or that leave a used value empty.

    The command must use the name of each grid. A table may have columns of notes, but some column must be used.
    """
    asked = [grid.partition("=")[0].strip() for grid in grids if "=" in grid]
    columns = [name for name in points[0] if name not in asked]
    unused = [name for name in asked if name not in used]
    if used.isdisjoint(columns):
        unused += columns
    if unused:
        raise Refused(f"The command has no {{{unused[0]}}}, so every point would do the same. Put it in the command.")
    for number, point in enumerate(points, 1):
        if empty := [name for name, text in point.items() if name in used and not text]:
            raise Refused(f"Point {number} has no value for {empty[0]}. Fill that cell, or take the row out.")


def _refuse_secrets(words: list[str], of_flags: list[str], variables: dict[str, str], points: list[Point]) -> None:
    """Refuse a variable, a point, a word of the command or a flag's value that seems to hold a secret.

    All of them are recorded, even a column of the points that the command does not use. Each text is judged as it is
    at each point, since a secret may show only once its placeholders are filled.
    """
    found = [name for name, value in variables.items() if looks_secret(name, value)]
    for number, point in enumerate(points, 1):
        found += [f"The {name} of point {number}" for name, text in point.items() if _shows_secret(text)]
        if any(_shows_secret(exec_points.filled(word, point)) for word in words):
            found.append("A word of the command")
        if any(_shows_secret(exec_points.filled(text, point)) for text in of_flags):
            found.append("The value of a flag")
    if found:
        raise Refused(
            f"{found[0]} looks like a secret, and the whole command is recorded. Have the program read it from a "
            "file in your home folder, or set it in the environment's setup in the site file."
        )


def _shows_secret(text: str) -> bool:
    """Tell whether a text, or what follows its first `=`, has the shape of a secret."""
    text = text.replace("hf://", "")  # In hf://NAME@REVISION, what comes before the @ is no login.
    return looks_secret("", text) or looks_secret("", text.partition("=")[2])


def _relative_script(word: str) -> str:
    """Make a script's absolute path relative to the working folder, since the script is sent with the command.

    Any other word is returned as it is.
    """
    if not (os.path.isabs(word) and word.endswith((".py", ".sh")) and os.path.isfile(word)):
        return word
    return os.path.join(".", os.path.relpath(word))


def _name_of(words: list[str]) -> str:
    """Return the step's default name, which comes from the module, script or program that the command runs."""
    program = (command_files.module_run_by(words) or "").rpartition(".")[2] or program_of(words)
    stem = Path(words[0] if program.startswith("-") else program).stem
    return re.sub(r"\W+", "_", stem).strip("_") or "command"
