"""What a rerun takes from the run that it repeats."""

from dataclasses import dataclass, field
from functools import cached_property

from arno.catalog.archive import Archive
from arno.errors import Refused
from arno.namespace import layout, sources
from arno.namespace.history import Call, Pinned
from arno.namespace.jobs import Image, Spec
from arno.namespace.layout import Folder
from arno.ref import Ref


@dataclass
class Replay:
    run: str
    calls: list[Call]
    pinned: list[Pinned]
    first: int | None = None  # the position to start from; the calls before it give their recorded outputs
    labels: dict[str, str] = field(default_factory=dict)  # the label of each release that the run published, by name
    releases: dict[str, str | None] = field(default_factory=dict)  # the version that it got for each label it read
    from_form: bool = False  # it was asked for in Prefect's UI
    specs: list[Spec] = field(default_factory=list)  # the specs of the calls that ran in an image
    libraries: dict[str, dict[str, str]] = field(default_factory=dict)  # what each step was seen to use, by its name
    copied_sources: set[str] = field(default_factory=set)  # those of a bundle, whose originals are never looked for
    with_present_libraries: bool = False  # it asks whether the result still holds with today's libraries
    refusals: list[Refused] = field(default_factory=list)  # why calls could not be repeated, which a flow may ignore

    def libraries_of(self, step: str) -> dict[str, str]:
        """Return the versions that a step which declares no packages is to be rerun with.

        The result is empty if the rerun is to use the present libraries.
        """
        return {} if self.with_present_libraries else self.libraries.get(step, {})

    def image(self, step: str, env: str, target: str) -> Image | None:
        """Return the image that a step ran in, preferring the one on `target`, or None if the step ran in no image."""
        found = [spec for spec in self.specs if (spec.step, spec.env) == (step, env)]
        return max(found, key=lambda spec: spec.allocation.target == target).image if found else None

    def source(self, *names: str) -> Pinned | None:
        """Return the recorded pin of the source that has one of `names`, or None if the run pinned no such source.

        A source that was pinned several times gives its next pin at each call, and then keeps giving the last.
        """
        found = [pin for pin in self.pinned if pin.given in names or pin.location in names]
        if len(found) > 1:
            self.pinned.remove(found[0])
        return found[0] if found else None

    def output_of(self, name: str, position: int) -> Ref | None:
        """Return what the recorded call at a position gave."""
        return self._outputs.get((name, position))

    @cached_property
    def _outputs(self) -> dict[tuple[str, int], Ref | None]:
        """The output of each recorded call, by the step's name and the call's position in the run."""
        return {(call.name, call.position): call.output for call in self.calls}

    def kept(self, name: str, position: int) -> Call | None:
        """Return the recorded call at a position, if that comes before the first step to run again, and else None.

        Refuse if the record has no result for such an earlier call.
        """
        if position >= (self.first or 0):
            return None
        call = next((call for call in self.calls if (call.position, call.name) == (position, name)), None)
        if not call or not call.output:
            raise Refused(f"Run {self.run} has no result for {name}, so the rerun cannot start after it.")
        return call

    def require_inputs(self, archive: Archive, name: str, position: int, inputs: tuple[Ref, ...]) -> None:
        """Refuse a step whose inputs are no longer as recorded, and say how to do without them."""
        for ref in inputs:
            if not layout.is_source(ref.address):
                if self.first is not None and not archive.artifacts.is_whole(ref):
                    raise Refused(f"An input of {name} is no longer whole. Start from an earlier step.")
            elif (
                archive.artifacts.base(ref) != Folder(ref.address).out
                and not archive.artifacts.manifest(ref).is_listing
            ):
                self._require_source(archive, ref, name, position)

    def _require_source(self, archive: Archive, ref: Ref, name: str, position: int) -> None:
        """Refuse a source whose files differ from the record, and name the first step that can do without it."""
        changes = sources.differences(archive.artifacts, ref, sources.look(archive.artifacts, ref))
        if not changes:
            return
        users = [call.position for call in self.calls if ref.whole() in call.inputs]
        earlier = {call.name for call in self.calls if call.position <= max([position, *users])}
        after = next((call.name for call in self.calls if call.name not in earlier), None)
        how = f"set the field from_step to {after}." if self.from_form else f"arno rerun {self.run} --from {after}"
        advice = f"\nTo start from the retained outputs: {how}" if after else ""
        if ref.sensitivity == "restricted":
            raise Refused(
                f"{len(changes)} file(s) of a source of {name} differ from the record. "
                f"To list them: arno verify {self.run}{advice}"
            )
        lines = [f"\n  {change}: {path}" for path, change in changes.items()]
        if len(lines) > 100:
            lines[100:] = [f"\n  and {len(lines) - 100} more: arno verify {self.run}"]
        raise Refused(
            f"The source {archive.artifacts.base(ref)} is not as run {self.run} read it:{''.join(lines)}{advice}"
        )
