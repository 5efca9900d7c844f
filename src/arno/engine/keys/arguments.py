"""What follows from a call's arguments: its inputs, its sensitivity, and what it asks of a target."""

from collections.abc import Mapping
from typing import Any

from arno import labels, ref
from arno.code import variables
from arno.encoding import Json, decode, encode, fingerprint, refs_in
from arno.engine.keys.definitions import Definition
from arno.engine.keys.run_variables import texts_in
from arno.engine.runs.active_run import ActiveRun
from arno.engine.step import Step
from arno.namespace.history import Attempt
from arno.placement import learning
from arno.placement.policy import PlacementRequest
from arno.ref import Ref
from arno.values import Level, highest


def encoded(step: Step, arguments: dict[str, Any]) -> dict[str, Json]:
    """Return a call's arguments encoded as JSON. Raise Refused, naming the argument, if one cannot be encoded."""
    return {name: encode(value, f"Argument {name} of {step.name}") for name, value in arguments.items()}


def inputs_of(run: ActiveRun, definition: Definition, arguments: dict[str, Json]) -> tuple[Ref, ...]:
    """Return the Refs among a call's arguments and in the closure of its function.

    Refuse a Ref of another project.
    """
    found = tuple(refs_in([list(arguments.values()), list(definition.function.closure.values())]))
    for each in found:
        run.workspace.storage.uri(each.address)  # refuses a Ref of another project
    return found


def variables_of(
    run: ActiveRun, definition: Definition, arguments: dict[str, Json], available: Mapping[str, str]
) -> dict[str, str]:
    """Return the value of each `available` environment variable that a call's code or its arguments name.

    The variables that every program reads count too, and the values are remembered for the run's record. A built-in
    step has none.
    """
    if definition.is_built_in:
        return {}
    in_arguments = variables.named_in_texts(texts_in(arguments), available)
    in_code = run.definitions.variables_named(definition, available)
    return run.variables.use(in_arguments | in_code | variables.OF_EVERY_PROGRAM, available)


def sensitivity_of(inputs: tuple[Ref, ...], floor: Level) -> Level:
    """Return the highest of `floor` and the levels of a call's inputs. A call with no inputs is at least internal."""
    return highest([floor, *(each.sensitivity for each in inputs)] if inputs else [floor, "internal"])


def declared(run: ActiveRun, step: Step, arguments: dict[str, Json], level: Level, label: str = "") -> PlacementRequest:
    """Return the request that a step declares for a call, with the command line's overrides applied.

    Each override that fits the call is noted in `run.step_names` as used. A rerun ignores a named target that the site
    does not have.
    """
    token = ref.on_read.set(lambda _: None)  # Reading inputs to size a step tells the flow nothing about them.
    try:
        needs = step.needs_for({name: decode(value) for name, value in arguments.items()})
    finally:
        ref.on_read.reset(token)
    on = step.options.on
    options = run.options
    # The longest word comes last, so that an override for a label wins over one for the step's name.
    for word in sorted({*options.overrides.needs, *options.overrides.on}, key=lambda word: (len(word), word)):
        if labels.fits(word, step.name, label or step.title, arguments):
            run.step_names.add(word)
            on = options.overrides.on.get(word, on)
            if changes := options.overrides.needs.get(word):
                needs = needs.but(**changes)
    if options.replay and on not in run.workspace.site.targets:  # The target is gone, or the rerun is at another site.
        on = None
    env = step.options.env
    unserved = tuple((step.options.avoids or {}).items())
    lacks_packages = tuple(run.locks.obstacles(step, env, needs))
    return PlacementRequest(needs, level, env, on, unserved=unserved, lacks_packages=lacks_packages)


def refined(
    run: ActiveRun, step: Step, definition: Definition, request: PlacementRequest, input_bytes: int | None = None
) -> tuple[PlacementRequest, str, list[Attempt]]:
    """Return the request as raised by what earlier attempts took, the call's shape, and those attempts.

    The shape is a hash of the project, the step and the declared needs. Only attempts of the same shape count.
    """
    site = run.workspace.site
    module = definition.id.rpartition(".")[0]
    shape = fingerprint("shape", [site.project, module, step.name, request.needs.model_dump()])
    history = run.workspace.index.history(shape)
    return learning.refine(request, site, history, input_bytes), shape, history
