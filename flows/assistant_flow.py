"""The assistant flow, which makes a version of an assistant, scores it, and puts it into use."""

from typing import Annotated, Any

from pydantic import Field, PositiveFloat

import arno
from arno.collection.assistants import rollouts
from arno.collection.assistants.definition import PART
from arno.flows import fields
from arno.flows.fields import Count, Optional, remembered
from arno.tasks.assistant import defining, sheet_scoring

_Share = Annotated[float, Field(ge=0, le=100)]
_HIDE = "documents to keep from students until a date, as in solutions/=2027-03-01; these add to the earlier ones"


@arno.flow
def assistant(
    name: fields.Name,
    collections: Annotated[fields.Patterns, Field(description="the collections that it answers from")] = None,
    service: Annotated[Optional[str], remembered("the service or server that writes its answers", "it quotes")] = None,
    title: Annotated[Optional[str], remembered("what students see it called", "its name")] = None,
    instructions: Annotated[Optional[str], remembered("how it is to answer, in your own words", "none")] = None,
    hints_only: Annotated[Optional[bool], remembered("give hints, and not solutions", "off")] = None,
    hide: Annotated[fields.Patterns, Field(description=_HIDE)] = None,
    students: Annotated[
        fields.Patterns, remembered("the groups or people that it is for", "all who may read its collections")
    ] = None,
    teachers: Annotated[fields.Patterns, remembered("the groups or people who see its page of use", "you")] = None,
    questions_per_day: Annotated[Optional[Count], remembered("each student's limit", 50)] = None,
    keep_days: Annotated[Optional[PositiveFloat], remembered("how long a conversation is kept", 30)] = None,
    questions: Annotated[
        Optional[str], remembered("a sheet with the columns question and documents, to score it on", "none")
    ] = None,
    no_worse: Annotated[
        Optional[bool], remembered("use a new version only if it is no worse on the sheet", "on")
    ] = None,
    share: Annotated[
        Optional[_Share], Field(description="try this version on a percentage of the conversations")
    ] = None,
    group: Annotated[Optional[str], Field(description="try this version on one group's conversations")] = None,
    reset: fields.Reset = None,
) -> dict[str, Any]:
    """Make an assistant that answers from collections, for students in the portal and for programs at /v1."""
    definition = defining.settled(name, locals(), reset)
    # It is published before any document is read, so that withdrawing one does not withdraw the assistant.
    label = arno.publish(name, {PART: defining.define(definition.model_dump(mode="json"))})

    scores, unscored = sheet_scoring.of_versions(label, definition)
    lines = [sheet_scoring.in_words(version, scored) for version, scored in scores.items()]
    attention = [*defining.concerns(definition), *unscored, *sheet_scoring.concerns(scores.get(label))]
    news = rollouts.offer(label, scores, share, group)
    arno.summarize("\n".join([*lines, news, defining.where_to_find(name)]), attention)
    return {"release": label, "scores": {version: scored.model_dump() for version, scored in scores.items()}}
