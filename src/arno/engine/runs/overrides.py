"""What a person changes for one run: `--on` and `--needs`, or the same two fields of a form."""

import re
from collections.abc import Iterable

from arno.engine.runs.launch_options import Launch
from arno.errors import Refused
from arno.needs import Needs
from arno.site.site_file import Site


def _split(text: str) -> tuple[str, str, str]:
    """Split a text like `str.partition`, at the first `=` that is not within the brackets of a label."""
    match = re.fullmatch(r"((?:[^=\[]|\[[^\]]*\])*)(=?)(.*)", text, re.S)
    assert match
    return match[1].strip(), match[2], match[3].strip()


def apply(options: Launch, site: Site, on: Iterable[str], needs: Iterable[str]) -> Launch:
    """Add each `STEP=TARGET` of `on` and each `STEP.FIELD=VALUE` of `needs` to `options`, and return `options`."""
    for text in on:
        step, is_set, target = _split(text)
        if not (step and is_set):
            raise Refused(f"--on takes STEP=TARGET, not {text!r}.")
        site.target(target)  # This refuses a target that the site does not have.
        options.overrides.on[step] = target
    for text in needs:
        name, is_set, value = _split(text)
        step, _, field = name.replace("-", "_").rpartition(".")
        if not (step and is_set):
            raise Refused(f"--needs takes STEP.FIELD=VALUE, not {text!r}.")
        parsed = Needs(**{field: value})
        step_as_typed = name[: len(step)]
        changes = options.overrides.needs.setdefault(step_as_typed, {})
        changes[field] = list(parsed.sbatch) if field == "sbatch" else getattr(parsed, field)
    return options
