"""Putting a version of an assistant into use, promoting it, and rolling it back."""

import time
from typing import Any

from arno.catalog.archive import Archive
from arno.collection.assistants.definition import PART, Assistant
from arno.engine.runs import active_run
from arno.errors import Refused
from arno.namespace import assistants, releases, services
from arno.namespace.assistants import AssistantFolder, Rollout
from arno.namespace.assistants import SheetScore as SheetScore
from arno.namespace.audit import Event
from arno.namespace.history import Release
from arno.values import highest


def archive_of_run() -> Archive:
    return active_run.require("Making an assistant").workspace


def user_of_run() -> str | None:
    """Return who asked for the current run, if that is known."""
    user = active_run.require("Making an assistant").entry.user
    return None if user == "unauthenticated" else user


def find(archive: Archive, name: str) -> Rollout | None:
    """Return an assistant's rollout, which a trusted key must have signed, or None if there is no such assistant."""
    folder = assistants.folders(archive.storage).get(name)
    if not (folder and archive.storage.stat(folder.rollout)):
        return None
    return archive.keyring.load(archive.storage, folder.rollout, Rollout)


def definition_of(archive: Archive, label: str) -> Assistant:
    """Return the definition in the release `label`. Refuse a release that is not an assistant."""
    return definition_in(archive, releases.checked(archive.storage, label))


def definition_in(archive: Archive, release: Release) -> Assistant:
    """Return the definition in a release that has been read already. Refuse a release that is not an assistant."""
    if PART not in release.parts:
        raise Refused(f"The release {release.label} is not an assistant. Give the assistant another name.")
    return Assistant.model_validate(archive.artifacts.value(release.parts[PART]))


def require_free(archive: Archive, name: str) -> None:
    """Refuse a name that a service or an inference server has, since the API calls all three by their names."""
    if name in services.folders(archive.storage) or name in archive.site.inference:
        raise Refused(f"{name} is the name of a service or a server. Give the assistant another.")


def _save(archive: Archive, rollout: Rollout, action: str, news: str, user: str | None, **changes: Any) -> Rollout:
    """Store a rollout with some changes, record that in the audit trail, and return the new rollout.

    Only the scores of the main, the candidate and the previous version are kept.
    """
    user = user or archive.user
    rollout = rollout.model_copy(update=changes | {"news": news, "user": user, "changed": time.time()})
    in_use = (rollout.main, rollout.candidate, rollout.previous)
    scores = {label: score for label, score in rollout.scores.items() if label in in_use}
    rollout = rollout.model_copy(update={"scores": scores})
    archive.trail.record(Event.now(action, rollout.name, user=user, detail=news), rollout.sensitivity)
    folder = AssistantFolder.of(archive.storage, rollout.name, rollout.sensitivity)
    archive.keyring.save(archive.storage, folder.rollout, rollout)
    return rollout


def offer(label: str, scores: dict[str, SheetScore], share: float | None, group: str | None) -> str:
    """Put a version into use, and return in words what came of that. A plan or a rerun changes nothing.

    The version becomes the candidate if it is given a share or a group, or if it may not be promoted.
    """
    run = active_run.require("Making an assistant")
    if run.options.planning or run.options.replay:
        return "What students get is as it was."
    return _offered(run.workspace, label, scores, share, group).news


def _offered(
    archive: Archive, label: str, scores: dict[str, SheetScore], share: float | None, group: str | None
) -> Rollout:
    """Store and return the rollout in which the version `label` is the main one or the candidate."""
    name = label.partition("@")[0]
    user = user_of_run()
    involved = (label, *definition_of(archive, label).collections)
    level = highest(["internal", *(releases.load(archive.storage, each).sensitivity for each in involved)])
    earlier = find(archive, name)
    if not earlier:
        first = Rollout(name=name, sensitivity=level, user="", changed=0, main=label, scores=scores)
        return _save(archive, first, "offer", f"{label} is in use.", user)
    if level != earlier.sensitivity:
        raise Refused(
            f"The assistant {name} is {earlier.sensitivity}, and this version is {level}. Give it another name."
        )
    known = earlier.scores | scores
    if scores and earlier.main not in scores:  # An earlier score may be of other documents, so it is no yardstick.
        known.pop(earlier.main, None)
    rollout = earlier.model_copy(update={"scores": known, "is_stopped": False})
    if label == rollout.main:
        return _save(archive, rollout, "offer", f"{label} is in use.", user, candidate=None, share=0, group=None)
    rollout = rollout.model_copy(update={"candidate": label, "share": share or 0, "group": group})
    if share is not None or group:
        portions = []
        if share is not None:
            portions.append(f"{share:g}% of the conversations")
        if group:
            portions.append(f"the conversations of the group {group}")
        return _save(archive, rollout, "offer", f"{label} is the candidate, with {' and '.join(portions)}.", user)
    if objection := objection_to(archive, rollout):
        return _save(archive, rollout, "offer", f"{label} is not in use. {objection}", user)
    return _promoted(archive, rollout, user)


def objection_to(archive: Archive, rollout: Rollout) -> str | None:
    """Return why the candidate may not be promoted, or None if it may."""
    assert rollout.candidate
    definition = definition_of(archive, rollout.candidate)
    if not (definition.questions and definition.no_worse):
        return None
    own = rollout.scores.get(rollout.candidate)
    main = rollout.scores.get(rollout.main)
    if not (own and main and own.sheet == main.sheet):
        return (
            f"It and {rollout.main} have not been scored on the same sheet of questions. Run the flow again, "
            f"with --no-worse false if {rollout.main} can no longer be scored."
        )
    if own.right < main.right:
        return (
            f"It gets {own.right} of the sheet's {own.questions} questions right, and {rollout.main} gets {main.right}."
        )
    return None


def promote(archive: Archive, rollout: Rollout, user: str | None = None) -> Rollout:
    """Make the candidate the main version. Refuse if there is no candidate, or if `objection_to` has a reason."""
    if not rollout.candidate:
        raise Refused(f"The assistant {rollout.name} has no candidate. {rollout.news}")
    if objection := objection_to(archive, rollout):
        raise Refused(f"{rollout.candidate} was not promoted. {objection}")
    return _promoted(archive, rollout, user)


def _promoted(archive: Archive, rollout: Rollout, user: str | None) -> Rollout:
    news = f"{rollout.candidate} is in use, in place of {rollout.main}."
    versions = {"main": rollout.candidate, "previous": rollout.main, "candidate": None}
    return _save(archive, rollout, "promote", news, user, **versions, share=0, group=None)


def roll_back(archive: Archive, rollout: Rollout, user: str | None = None) -> Rollout:
    """Drop the candidate or, if there is none, go back to the version that the main one replaced."""
    if rollout.candidate:
        news = f"The candidate {rollout.candidate} was rolled back."
        return _save(archive, rollout, "rollback", news, user, candidate=None, share=0, group=None)
    if not rollout.previous:
        raise Refused(f"The assistant {rollout.name} has no candidate, and {rollout.main} is its first version in use.")
    news = f"{rollout.main} was rolled back to {rollout.previous}."
    return _save(archive, rollout, "rollback", news, user, main=rollout.previous, previous=rollout.main)


def stop(archive: Archive, rollout: Rollout) -> Rollout:
    """Take an assistant out of use. The documents that it hides stay hidden until their dates."""
    return _save(archive, rollout, "stop", f"The assistant {rollout.name} is stopped.", None, is_stopped=True)
