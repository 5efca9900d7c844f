"""From a teacher's choices to the definition of an assistant."""

import os
from fnmatch import fnmatchcase
from typing import Any

import arno
from arno import Ref, Refused, step
from arno.collection.assistants import definition as definitions
from arno.collection.assistants import rollouts
from arno.collection.assistants.definition import Assistant, Embargo
from arno.collection.parts import Searchable
from arno.models.inference_server import server_named
from arno.tasks.shared.parameters import settings_to_reset

MOST_INSTRUCTION_CHARACTERS = 4000


@step(id="arno.tasks.assistant.defining.define", version=1, preload=[])
def define(definition: dict[str, Any]) -> dict[str, Any]:
    """Return an assistant's definition, which so becomes an artifact with a record. It holds none of the documents."""
    return definition


def settled(name: str, given: dict[str, Any], reset: list[str] | None) -> Assistant:
    """Return the definition that a flow's parameters give, with the newest version's settings for those left out."""
    archive = rollouts.archive_of_run()
    rollouts.require_free(archive, name)
    rollout = rollouts.find(archive, name)
    parts = None if rollout else arno.release(name, missing_ok=True)
    if parts and definitions.PART not in parts:
        raise Refused(f"The release {name} is not an assistant. Give the assistant another name, such as {name}-tutor.")
    forgotten = settings_to_reset(reset, Assistant.model_fields, given)
    last = rollouts.definition_of(archive, rollout.candidate or rollout.main) if rollout else None
    kept = {field: value for field, value in last or () if field not in forgotten}
    changes = {field: given[field] for field in Assistant.model_fields if given.get(field) not in (None, [])}
    if "hide" in changes:  # Hiding one more document must not uncover the others.
        embargoes = [*kept.get("hide", ()), *map(Embargo.parse, changes["hide"])]
        changes["hide"] = list({embargo.pattern: embargo for embargo in embargoes}.values())
    if "questions" in changes and "://" not in changes["questions"]:
        changes["questions"] = os.path.abspath(os.path.expanduser(changes["questions"]))
    user = rollouts.user_of_run()
    settings = {"teachers": [user] if user else []} | kept | changes
    if not settings.get("collections"):
        raise Refused("Say what the assistant answers from with --collections. To make one: arno run index")
    definition = Assistant.model_validate(settings)
    _require_sound(definition)
    return definition


def _require_sound(definition: Assistant) -> None:
    """Refuse a definition that the assistant could not follow, or whose service may not see its collections."""
    if len(definition.instructions) > MOST_INSTRUCTION_CHARACTERS:
        raise Refused(f"--instructions may have {MOST_INSTRUCTION_CHARACTERS:,} characters.")
    if not definition.service and (definition.hints_only or definition.instructions):
        raise Refused(
            "With no --service the assistant only quotes, so it cannot follow --instructions or --hints-only."
        )
    if versioned := [name for name in definition.collections if "@" in name]:
        raise Refused(
            f"An assistant follows its collections as they are updated, so name {versioned[0]} with no version."
        )
    server_named(definition.service, *indexes_of(definition))  # This refuses one that is not cleared for them.


def indexes_of(definition: Assistant) -> list[Ref]:
    """Return the newest index of each of an assistant's collections."""
    indexes = []
    for name in definition.collections:
        if not (searchable := Searchable.of(arno.release(name))):
            raise Refused(f"The release {name} is not a collection. To make one: arno run index")
        indexes.append(searchable.index)
    return indexes


def concerns(definition: Assistant) -> list[str]:
    """Return what would keep an assistant from doing what its teacher expects."""
    readers = arno.Site.load().portal.readers
    found = [
        f"No student can use it until the site file's [portal.readers] has a line for {name}."
        for name in definition.collections
        if not any(fnmatchcase(name, line) for line in readers)
    ]
    patterns = definition.patterns_in_force()
    paths = [path for name in definition.collections for path in arno.Searcher(name).sources()] if patterns else []
    found += [
        f"No document is named by the hidden pattern {each}."
        for each in patterns
        if not definitions.matching([each], paths)
    ]
    passed = (embargo for embargo in definition.hide if embargo.pattern not in patterns)
    return found + [f"{embargo.pattern} is not hidden, since {embargo.until} has passed." for embargo in passed]


def where_to_find(name: str) -> str:
    """Return the sentence of the run's summary that says where to chat with the assistant."""
    if url := arno.Site.load().portal.url:
        return f"Students chat with it at {url}/assistants/{name}, and its teachers see {url}/assistants/{name}/use"
    return "To chat with it, run arno portal, and open Assistants."
