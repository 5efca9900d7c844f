"""The teacher's page of an assistant. It shows counts and shared questions, and no conversation."""

from contextlib import suppress
from typing import Any

from arno.collection.assistants import definition as definitions
from arno.collection.assistants import rollouts
from arno.errors import Refused
from arno.portal.assistants import conversations, use
from arno.portal.assistants.directory import OpenAssistant
from arno.portal.visits import Visit

MOST_DOCUMENTS = 15


def view(visit: Visit, assistant: OpenAssistant) -> dict[str, Any]:
    """Return the values for the teacher's page: the use of the last days, the most cited files, and what is hidden."""
    storage = visit.service.workspace.storage
    summary = use.summary(storage, assistant.folder)
    paths = {}
    for collection in assistant.main.collections:
        with suppress(Refused):  # A teacher who may not read a collection is not told the names of its files.
            paths[collection] = visit.using(collection, lambda version, searcher: searcher.sources())
    visit.release = assistant.rollout.main
    visit.level = assistant.rollout.sensitivity
    cited = []
    for collection, listed in paths.items():
        for path in listed:
            if count := summary.cited[use.document_key(collection, path)]:
                cited.append((count, path))
    cited.sort(key=lambda pair: (-pair[0], pair[1]))
    every_path = [path for listed in paths.values() for path in listed]
    embargoes = dict.fromkeys(embargo for version in assistant.current for embargo in version.hide)
    return {
        "assistant": assistant,
        "rollout": assistant.rollout,
        "days": summary.days,
        "students": [student for student in summary.today if student.user != visit.reader.name],
        "cited": cited[:MOST_DOCUMENTS],
        "shared": conversations.shared_questions(storage, assistant.folder),
        "hidden": [(embargo, sorted(definitions.matching([embargo.pattern], every_path))) for embargo in embargoes],
    }


def act(visit: Visit, assistant: OpenAssistant, form: dict[str, str]) -> None:
    """Do what a button of the page asks: reset a student's count, promote the candidate, or roll back."""
    workspace = visit.service.workspace
    if "reset" in form:
        visit.detail = f"reset the count of {form['reset'][:200]}"
        use.StudentUse(workspace.storage, assistant.folder, form["reset"]).reset()
        return
    rollout = rollouts.find(workspace, assistant.name)
    if not rollout or form.get("changed") != str(rollout.changed):
        raise Refused("The assistant has changed since this page was shown. Load the page again.")
    change = rollouts.promote if "promote" in form else rollouts.roll_back
    change(workspace, rollout, visit.reader.name)
    visit.service.assistants.all(afresh=True)
