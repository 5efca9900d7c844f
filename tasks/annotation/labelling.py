"""The label step, which gets the model's answer to each question, shard by shard."""

import json
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from arno import Context, Needs, Ref, step
from arno.documents import Unreadable
from arno.documents.scans import page_image
from arno.models.inference_server import require_clearance
from arno.tasks import tables
from arno.tasks.annotation.chat_server import ChatServer
from arno.tasks.annotation.classifying import Classifier
from arno.tasks.annotation.items import CHANGED
from arno.tasks.annotation.prompting import Prompter
from arno.tasks.annotation.recipe import PROMPTED, LabelOutcome, LabelQuestion, Recipe
from arno.tasks.collection.inventory import suffix
from arno.tasks.language import generating, language_needs

_PICTURES_AT_A_TIME = 64
# The cost of an answer and of a picture, in tokens of a prompt.
_TOKENS_AN_ANSWER = 200
_TOKENS_A_PICTURE = 2000


def _needs(items: Ref, recipe: dict[str, Any], pictures: Ref | None, gpus: int | None) -> Needs:
    """Estimate what the label step needs to answer the questions, through a server or with a local model."""
    sizes = items.value
    if recipe["server"]:
        return Needs(memory="2GB", minutes=round(1 + sizes["questions"] / 600, 1), resumable=True)
    tokens_a_question = _TOKENS_AN_ANSWER if recipe["kind"] in PROMPTED else 0
    if pictures:
        tokens_a_question += _TOKENS_A_PICTURE
    tokens = sizes["characters"] / 3 + tokens_a_question * sizes["questions"]
    return language_needs.for_generating(recipe["model"], tokens, gpus)


@step(id="arno.tasks.annotation.labelling.label", version=2, needs=_needs)
def label(
    ctx: Context, items: Ref, recipe: dict[str, Any], pictures: Ref | None, gpus: int | None = None, timed: bool = False
) -> dict[str, Any]:
    """Answer the questions, and write each shard's answers to a shard with the same number.

    With `timed`, the value also has the seconds that a question takes when all the workers are busy.
    """
    shards = range(items.value["question_shards"])
    work = partial(_label_shard, items, recipe, pictures, timed)
    if server := recipe["server"]:
        require_clearance(server, [items])
        seconds = ctx.map(work, shards)
        workers = 1
    else:
        seconds = generating.spread(ctx, recipe["model"], partial(_labeller, recipe), work, shards)
        workers = 1 if language_needs.is_split(recipe["model"]) else ctx.gpus or ctx.cpus
    value: dict[str, Any] = {"shards": len(shards)}
    if timed:
        value["seconds"] = sum(seconds) / workers / (items.value["questions"] or 1)
    return value


def _labeller(argument: dict[str, Any]) -> ChatServer | Prompter | Classifier:
    """Return what labels items for the recipe in `argument`: a server, a prompted model or a classifier."""
    recipe = Recipe.of_argument(argument)
    if recipe.server:
        return ChatServer(recipe)
    return Prompter.of(recipe) if recipe.kind in PROMPTED else Classifier(recipe)


def _label_shard(items: Ref, recipe: dict[str, Any], pictures: Ref | None, timed: bool, number: int) -> float:
    """Answer one shard of questions and write the answers. Return the seconds taken if `timed`, and otherwise 0."""
    import pyarrow as pa

    ctx = Context.current()
    labeller = _labeller(recipe)
    rows = tables.read(ctx, items / "questions" / tables.shard_name(number)).to_pylist()
    start = time.perf_counter()
    size = _PICTURES_AT_A_TIME if pictures else len(rows)
    found = []
    for first in range(0, len(rows), size):
        batch = rows[first : first + size]
        posed: list[LabelQuestion | LabelOutcome]  # A page that cannot be drawn already has its outcome.
        if pictures:
            posed = list(_drawn(ctx, pictures, batch, number))
        else:
            posed = [LabelQuestion(row["text"]) for row in batch]
        questions = [each for each in posed if isinstance(each, LabelQuestion)]
        answers = iter(labeller.label(questions) if questions else ())
        found += [next(answers) if isinstance(each, LabelQuestion) else each for each in posed]
    answered = [
        {
            "key": row["key"],
            "answer": None if error else json.dumps(answer, ensure_ascii=False),
            "error": error,
            "note": note,
        }
        for row, (answer, error, note) in zip(rows, found, strict=True)
    ]
    schema = pa.schema({"key": pa.binary(16)} | dict.fromkeys(LabelOutcome._fields, pa.string()))
    tables.write(ctx.out / tables.shard_name(number), pa.Table.from_pylist(answered, schema))
    return time.perf_counter() - start if timed else 0


def _drawn(
    ctx: Context, pictures: Ref, rows: list[dict[str, Any]], number: int
) -> Iterator[LabelQuestion | LabelOutcome]:
    """Yield each row's question with its page drawn as a picture, or the error if the page cannot be drawn."""
    copy = ctx.scratch / f"picture-{number}"
    copied_path = ""
    is_there = False
    files = {file.path: file for file in pictures.files()}
    for row in rows:
        if row["path"] != copied_path:
            copied_path = row["path"]
            is_there = ctx.fetch(pictures, files[copied_path], copy)
        if not is_there:
            yield LabelOutcome(error=CHANGED)
            continue
        try:
            yield LabelQuestion(row["text"], page_image.draw(copy, suffix(copied_path), row["page"]))
        except Unreadable as error:
            yield LabelOutcome(error=error.detail)
    copy.unlink(missing_ok=True)
