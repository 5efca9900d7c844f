"""The flow of `arno exec`. A copy of this file is put beside the command's own files, and is recorded with them."""

import os
import re
from pathlib import Path
from string import Formatter
from typing import Any

import arno
from arno import Context, Needs, Ref


@arno.step
def command(ctx: Context, argv: list[str], exec_flags: list[Any], **kwargs: Any) -> None:
    """`kwargs` are the inputs and the point. The words of `argv` and the flags are format strings."""
    options = dict(exec_flags)

    def value_of(name: str) -> Any:
        return ctx.path(kwargs[name]) if name in kwargs else getattr(ctx, name)

    def filled(text: str) -> str:
        return text.format_map({name: value_of(name) for _, name, _, _ in Formatter().parse(text) if name})

    for name in options.get("links", ()):
        Path(name).symlink_to(value_of(name))
    roots = [*map(os.path.abspath, options.get("roots", ())), *filter(None, [os.environ.get("PYTHONPATH")])]
    env = {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONPATH": os.pathsep.join(roots)}
    env |= {name: filled(value) for name, value in options.get("variables", {}).items()}
    ctx.run(
        list(map(filled, argv)),
        options.get("launcher"),
        checkpoints=filled(options.get("checkpoints", "")),
        resume_argv=list(map(filled, options.get("resume_argv", ()))),
        metrics=list(map(filled, options.get("metrics", ()))),
        metrics_pattern=options.get("metrics_patterns", ()),
        env=env,
        stdin=options.get("stdin"),
        keep=True,
    )


@arno.flow(name="exec")
def run_command(name: str, command_line: str, points: list[dict[str, Any]], settings: dict[str, Any]) -> Any:
    """Run one command at each point. A point holds its values as they were typed."""
    step = command.with_options(name=name, needs=Needs(**settings["needs"]), **settings["step"])
    pins: dict[str, Ref] = dict(settings["results"])  # The results of earlier calls were chosen before the run.
    stdin = standard_input(settings["stdin"], settings["sensitivity"])
    calls = []
    for point in points:
        places = {key: place.format_map(point) for key, place in settings["inputs"].items()}
        pins |= {place: pinned(place, settings["sensitivity"]) for place in places.values() if place not in pins}
        values = {key: typed(text) for key, text in point.items()} | {key: pins[at] for key, at in places.items()}
        flags = sorted(at_point(settings["options"], point).items())  # as a list, which stays out of labels
        if settings["metrics_patterns"]:  # Their braces are no placeholders.
            flags.append(("metrics_patterns", settings["metrics_patterns"]))
        if stdin is not None:
            flags.append(("stdin", stdin))
        calls.append({"argv": at_point(settings["words"], point), "exec_flags": flags} | values)
    if settings["publish"]:
        arno.require_publishable(*pins.values())
    outputs = step.map(**{key: [call[key] for call in calls] for key in calls[0]})
    refs = outputs.result() if len(points) > 1 else [outputs[0].result()]
    parts = dict(zip(part_names(points), refs, strict=True))
    if settings["publish"]:
        arno.summarize(f"It published {arno.publish(settings['publish'], parts)}.")
    return refs if len(points) > 1 else refs[0]


def at_point(template: Any, point: dict[str, str]) -> Any:
    """Return the template with the point's own placeholders filled. Each text is still a format string."""

    def fill(match: re.Match[str]) -> str:
        return point[match[1]].replace("{", "{{").replace("}", "}}") if match[1] in point else match[0]

    if isinstance(template, dict):
        return {key: at_point(item, point) for key, item in template.items()}
    if isinstance(template, list):
        return [at_point(item, point) for item in template]
    return re.sub(r"\{\{|\}\}|\{([^{}]+)\}", fill, template)


def typed(text: str) -> Any:
    """Return the number that a text spells. A code such as 007, or an id too long for a number, stays text."""
    if re.fullmatch(r"-?(0|[1-9][0-9]*)", text):
        return int(text) if abs(int(text)) < 2**63 else text
    return float(text) if re.fullmatch(r"-?(0|[1-9][0-9]*)?(\.[0-9]+|(?<=\d))([eE][-+]?[0-9]{1,2})?", text) else text


def pinned(place: str, sensitivity: str) -> Ref:
    """Return the Ref of an input: a part of a release, as in `NAME@3/PART/PATH`, or else a source, which is pinned.

    An existing path goes before a release. Refuse an unknown part, or no part where the release has several.
    """
    label, _, inner = place.partition("/")
    if not re.fullmatch(r"[\w.-]+@\d+", label) or os.path.lexists(place):
        return arno.source(place, sensitivity)
    parts, (part, _, path) = arno.release(label), inner.partition("/")
    if not part and len(parts) == 1:
        return next(iter(parts.values()))
    if part not in parts:
        raise arno.Refused(f"Name one part of {label}, as in {label}/{min(parts)}. It has: {', '.join(parts)}.")
    return parts[part] / path


def standard_input(given: Any, sensitivity: str) -> Any:
    """Return what `ctx.run` takes, for a file's path, the fields of a Ref, None or False."""
    if isinstance(given, str):
        return arno.source(given, sensitivity)
    return Ref(**given) if given else given


def part_names(points: list[dict[str, str]]) -> list[str]:
    """Return a distinct name for each point's part of the release, made from the point's keys and values."""
    texts = ("_".join(f"{key}-{text}" for key, text in point.items()) for point in points)
    names = [re.sub(r"[^A-Za-z0-9._-]+", "-", text).strip("._-")[:90] or "out" for text in texts]
    return names if len(set(names)) == len(names) else [f"{name}_{n}" for n, name in enumerate(names)]
