"""The annotate flow, which has a model label a collection or a table. A later run labels only what is new."""

import warnings
from typing import Annotated, Any, Literal

from pydantic import Field

import arno
from arno.flows import fields
from arno.flows.fields import Count, Optional, remembered
from arno.tasks import annotation, language
from arno.values import NAME_RULE

_MODEL = f"a language, vision, classifier or NER model, or a release; by default {language.DEFAULT_MODEL}"
_NAME = f"the name to publish under, or that of the annotation to repeat: {NAME_RULE}"
_Item = Literal["document", "passage", "page"]
_Precision = Literal["auto", "float32", "bfloat16"]
warnings.filterwarnings("ignore", 'Field name "schema"')  # pydantic's models have an old method of that name


@arno.flow
def annotate(
    collection: Annotated[Optional[str], Field(description="the collection to label")] = None,
    source: Annotated[
        Optional[str], Field(description="a table, or a folder of tables or of pictures, in place of a collection")
    ] = None,
    prompt: Annotated[Optional[str], Field(description="what to ask; {text} and {COLUMN} are filled in")] = None,
    schema: Annotated[Optional[str], Field(description="a JSON schema for the answers: a file, or its text")] = None,
    choices: Annotated[fields.Patterns, Field(description="labels to choose one of, in place of a schema")] = None,
    model: Annotated[Optional[str], Field(description=_MODEL)] = None,
    server: Annotated[
        Optional[str], Field(description="a service, or a server of the site, in place of a model")
    ] = None,
    name: Annotated[Optional[fields.Name], Field(description=_NAME)] = None,
    sample: Annotated[
        Optional[Annotated[int, Field(ge=1, le=1000)]], Field(description="label only this many items, as a trial")
    ] = None,
    per: Annotated[Optional[_Item], remembered("what one item is: document, passage or page", "document")] = None,
    truth_column: Annotated[
        Optional[str], Field(description="the column of true labels, to score the model against")
    ] = None,
    text_columns: fields.TextColumns = None,
    id_column: fields.IdColumn = None,
    system: Annotated[Optional[str], Field(description="a system message")] = None,
    show_schema: Annotated[
        Optional[bool],
        Field(description="whether the prompt shows the schema; by default it does, unless the model was tuned"),
    ] = None,
    max_characters: Annotated[
        Optional[Count], remembered("the most characters of an item; a longer one is cut, and marked", 8000)
    ] = None,
    max_tokens: Annotated[Optional[Count], remembered("the most tokens in an answer", 256)] = None,
    precision: Annotated[
        Optional[_Precision],
        remembered("the precision to compute in; auto is bfloat16 where the hardware has it", "auto"),
    ] = None,
    gpus: fields.Gpus = None,
    sensitivity: fields.RememberedSensitivity = None,
    attach: Annotated[Optional[bool], remembered("make the labels fields of the collection", "on")] = None,
    retry_failed: Annotated[bool, Field(description="ask again for the items that got no label")] = False,
    reset: fields.Reset = None,
    encoding: fields.Encoding = None,
) -> dict[str, Any]:
    """Label each document, passage, page or row with a model, and publish the table."""
    plan = annotation.plan(annotation.AnnotationRequest.changes_among(locals(), reset))
    if plan.previous and plan.is_current and not (sample or retry_failed):
        return annotation.conclude(plan, plan.previous, items=None)

    if not sample:
        arno.require_publishable(plan.data, plan.recipe.model)
    items = annotation.gather(
        plan.data, plan.pictures, plan.reading, previous=plan.previous, retry_failed=retry_failed, sample=sample
    )
    recipe = plan.recipe.to_argument()
    label = annotation.label.with_options(reuse=plan.recipe.is_repeatable and not retry_failed)
    answers = None
    if items.value["questions"] or sample:
        answers = label(items, recipe, plan.pictures, plan.request.gpus, timed=bool(sample))
    table = annotation.collect(items, answers, plan.previous, recipe, plan.facts)
    return annotation.conclude(plan, table, items, sampled=answers if sample else None)
