"""Scoring a version of an assistant on a teacher's sheet of questions."""

import re
from contextlib import ExitStack, closing
from pathlib import PurePosixPath
from typing import Any

import arno
from arno import Context, Needs, Ref, Refused, step
from arno.collection.assistants import definition as definitions
from arno.collection.assistants import rollouts, several
from arno.collection.assistants.definition import Assistant
from arno.collection.assistants.rollouts import SheetScore
from arno.collection.search.hits import Hit
from arno.documents.unicode import nfc
from arno.models.inference_server import server_named
from arno.spreadsheet import as_csv
from arno.tasks.assistant.defining import indexes_of
from arno.tasks.shared import records
from arno.tasks.shared.records import TableRecord

MOST_QUESTIONS = 1000
_QUESTION_COLUMNS = ("question", "questions", "domanda", "domande")
_DOCUMENT_COLUMNS = ("documents", "document", "documenti", "documento")


def of_versions(label: str, definition: Assistant) -> tuple[dict[str, SheetScore], list[str]]:
    """Score a new version, and the one in use, on the new one's sheet. With no sheet there are no scores.

    Return the scores by version, and a line with the reason if the version in use could not be scored.
    """
    if not definition.questions:
        return {}, []
    unscored = []
    sheet = arno.source(definition.questions)
    futures = {label: _submit(label, definition, sheet)}
    archive = rollouts.archive_of_run()
    rollout = rollouts.find(archive, label.partition("@")[0])
    if rollout and rollout.main != label:
        # Both see the same documents, so that hiding one does not count against the new version.
        in_use = rollouts.definition_of(archive, rollout.main).model_copy(update={"hide": definition.hide})
        try:
            futures[rollout.main] = _submit(rollout.main, in_use, sheet)
        except Refused as refusal:  # Its service may be gone, for one.
            unscored.append(f"{rollout.main}, which is in use, could not be scored. {refusal}")
    scores = {version: SheetScore(sheet=sheet.digest, **future.result().value) for version, future in futures.items()}
    return scores, unscored


def in_words(label: str, score: SheetScore) -> str:
    return f"{label} gets {score.right} of the sheet's {score.questions} questions right."


def concerns(score: SheetScore | None) -> list[str]:
    """Return a line about the questions that a version got wrong, if there are any."""
    if not (score and score.wrong):
        return []
    return [
        f"It got these rows of the sheet wrong: {', '.join(map(str, score.wrong))}. The call score has its answers."
    ]


def _submit(label: str, definition: Assistant, sheet: Ref) -> Any:
    """Submit the scoring of one version, on its collections as they are now."""
    indexes = indexes_of(definition)
    server = server_named(definition.service, sheet, *indexes)
    behaviour = definition.model_dump(include={"collections", "instructions", "hints_only"}, mode="json")
    scoring = score.with_options(label=label)
    return scoring.submit(sheet, indexes, behaviour, definition.patterns_in_force(), server)


# The step searches the collections as they are now, with any new withdrawals, so its result is never reused.
@step(
    id="arno.tasks.assistant.sheet_scoring.score", version=1, needs=Needs(memory="3GB", interactive=True), reuse=False
)
def score(
    ctx: Context,
    sheet: Ref,
    indexes: list[Ref],
    behaviour: dict[str, Any],
    hidden: list[str],
    server: dict[str, Any] | None,
) -> dict[str, Any]:
    """Ask each question, and write `answers.csv`. Return how many were right, and the rows of those that were not.

    An answer is right if it cites one of the documents that the sheet names. Where that names none, it is right to
    decline. A question whose documents are all hidden is left out.
    """
    from arno.collection.answers import answering
    from arno.collection.answers.writer import Writer

    with_hidden = [arno.Searcher(name) for name in behaviour["collections"]]
    paths = [path for searcher in with_hidden for path in searcher.sources()]
    left_out = definitions.matching(hidden, paths)
    searchers = [searcher.without(left_out) for searcher in with_hidden]

    def search(query: str, limit: int) -> list[Hit]:
        return several.search(searchers, query, limit)

    asked = [(record, *_question_of(record, paths)) for record in records.read(ctx, sheet, (), None, print)]
    asked = [
        (record, question, wanted)
        for record, question, wanted in asked
        if question and not (wanted and wanted <= left_out)
    ]
    if not 0 < len(asked) <= MOST_QUESTIONS:
        raise Refused(
            f"The sheet has {len(asked):,} questions whose documents are not hidden. Give 1 to {MOST_QUESTIONS:,}."
        )
    manner = {"instructions": behaviour["instructions"], "hints_only": behaviour["hints_only"]}
    rows = []
    wrong = []
    with ExitStack() as stack:
        writer = stack.enter_context(closing(Writer(server))) if server else None
        for record, question, wanted in asked:
            answer = answering.whole_answer(
                answering.answer_in_parts(question, search, writer=writer, link_of=lambda hit: "", **manner)
            )
            cited = {citation.source for citation in answer.citations}
            is_right = bool(cited & wanted) if wanted else not answer.found
            if not is_right:
                wrong.append(record.number)
            rows.append(
                (record.number, question, "; ".join(sorted(wanted)), "; ".join(sorted(cited)), is_right, answer.answer)
            )
            ctx.progress(len(rows), len(asked))
    headers = ("row", "question", "documents", "cited", "is_right", "answer")
    columns = {header: [row[position] for row in rows] for position, header in enumerate(headers)}
    (ctx.out / "answers.csv").write_bytes(as_csv(columns))
    return {"right": len(rows) - len(wrong), "questions": len(rows), "wrong": wrong[:20]}


def _question_of(record: TableRecord, paths: list[str]) -> tuple[str, set[str]]:
    """Return a row's question and the paths of the documents that answer it."""
    question_column = next((name for name in _QUESTION_COLUMNS if name in record), None)
    document_column = next((name for name in _DOCUMENT_COLUMNS if name in record), None)
    if not (question_column and document_column):
        raise record.fault(f"the sheet needs the columns question and documents, and has: {', '.join(record.cells)}.")
    question = record.get(question_column)
    listed = record.get(document_column)
    words = listed if isinstance(listed, list) else re.split(r"[;\n]", records.plain(listed or ""))
    wanted = set()
    for word in filter(None, (nfc(str(word)).strip().replace("\\", "/").casefold() for word in words)):
        found = {path for path in paths if word in _names_of(path)}
        if not found:
            raise record.fault(f"no document of the collections is named {word}. Part several names with semicolons.")
        wanted |= found
    return records.plain(question or "").strip(), wanted


def _names_of(path: str) -> set[str]:
    """Return what a teacher may call a file: its path, its name, or its name without the suffix."""
    file = PurePosixPath(nfc(path).casefold())
    return {str(file), file.name, file.stem}
