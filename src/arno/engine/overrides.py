"""What a person changes for one run: `--on` and `--needs`, or the same two fields of a form."""

from collections.abc import Iterable

from arno.engine.run import Launch
from arno.errors import Refused
from arno.needs import Needs
from arno.site import Site


def apply(options: Launch, site: Site, on: Iterable[str], needs: Iterable[str]) -> Launch:
    for text in on:
        step, is_set, target = (part.strip() for part in text.partition("="))
        if not (step and is_set):
            raise Refused(f"--on takes STEP=TARGET, not {text!r}.")
        site.target(target)
        options.on[step] = target
    for text in needs:
        name, is_set, value = (part.strip() for part in text.partition("="))
        step, _, field = name.replace("-", "_").rpartition(".")
        if not (step and is_set):
            raise Refused(f"--needs takes STEP.FIELD=VALUE, not {text!r}.")
        read = Needs(**{field: value})
        options.needs.setdefault(name[: len(step)], {})[field] = (
            list(read.sbatch) if field == "sbatch" else getattr(read, field)
        )
    return options
