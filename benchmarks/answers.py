"""Measure `arno ask`: when it answers, what it quotes, and how much of what a model writes is unsupported.

The thresholds and weights were chosen on the questions at even places in CLAPNQ's file, so the others are scored here.
"""

import random
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import arno as library
from arno.collection.answers import checking, languages, reading_models
from arno.collection.answers.answering import answer_in_parts, whole_answer
from arno.collection.answers.evidence import Evidence
from arno.collection.answers.statements import statements_in
from arno.collection.answers.writer import Writer
from arno.collection.search.hits import Hit, title_of
from arno.models import hub
from arno.models.inference_server import server_named
from benchmarks import public_data
from benchmarks.models import JUDGE, LLAMA_CPP_SITE_LINE, WRITER
from benchmarks.timing import arno

REPEATS = 1
WRITTEN = 20  # questions that the chat model answers
SPANISH = 30


def run(folder: Path, repeats: int) -> None:
    (folder / "home").mkdir()
    (folder / "home/site.toml").write_text(LLAMA_CPP_SITE_LINE)
    for name in ("clapnq", "xquad-es"):
        arno("run", "index", "--source", public_data.path(f"{name}/corpus.jsonl"), "--name", name)
    quoting()
    spanish()
    arno("service", "start", "writer", "--model", WRITER, "--runtime", "llama.cpp", "--precision", "8bit")
    try:
        writing()
    finally:
        arno("service", "stop", "writer")


def _unseen() -> list[dict[str, Any]]:
    """Return the questions of CLAPNQ that no threshold or weight was chosen on."""
    return public_data.records("clapnq/questions.jsonl")[1::2]


def _share(what: str, outcomes: Sequence[bool]) -> float:
    """Print and return the share of some outcomes that are true."""
    share = statistics.mean(outcomes) if outcomes else float("nan")
    print(f"  {what:64}{share:.3f}  ({sum(outcomes)} of {len(outcomes)})", flush=True)
    return share


def _squeezed(text: str) -> str:
    return "".join(text.split())


def _check_quotations(name: str, answers: Sequence[library.Answer]) -> None:
    """Print the share of the quotations that the corpus's own file has, word for word, in the cited document."""
    texts = public_data.documents(name)
    citations = [citation for answer in answers for citation in answer.citations]
    _share("Quotations that are in their document", [_squeezed(c.quote) in _squeezed(texts[c.id]) for c in citations])


def quoting() -> None:
    """Print how well `ask` does with no chat model."""
    questions = _unseen()
    library.ask("clapnq", "where is Siberia")  # This loads the models.
    start = time.perf_counter()
    asked = [(each, library.ask("clapnq", each["question"])) for each in questions]
    print(f"CLAPNQ, quoting: {(time.perf_counter() - start) / len(asked):.2f} s a question")
    answered = _share("Answerable questions answered", [answer.found for each, answer in asked if each["answers"]])
    declined = _share("Unanswerable ones declined", [not answer.found for each, answer in asked if not each["answers"]])
    print(f"  {'Their mean':64}{(answered + declined) / 2:.3f}")

    def is_selected(each: dict[str, Any], answer: library.Answer) -> bool:
        return answer.found and _squeezed(answer.citations[0].quote) in map(_squeezed, each["sentences"])

    answerable = [(each, answer) for each, answer in asked if each["answers"]]
    _share("The first quotation was selected, of those answered", [is_selected(*p) for p in answerable if p[1].found])
    _share("The same, with a declined question as a miss", [is_selected(*pair) for pair in answerable])
    with patch.object(Evidence, "is_enough", True):
        forced = [(e, answer if answer.found else library.ask("clapnq", e["question"])) for e, answer in answerable]
    _share("The same, if no question is declined, as in the baseline", [is_selected(*pair) for pair in forced])
    _check_quotations("clapnq", [answer for _, answer in asked])


def spanish() -> None:
    """Print how well `ask` does on Spanish questions, and on the same ones when their paragraph is taken away."""
    rows = (line.split("\t") for line in public_data.path("xquad-es/qrels/test.tsv").read_text().splitlines()[1:])
    paragraphs = {query: document for query, document, _ in rows}
    questions = random.Random(1).sample(public_data.records("xquad-es/queries.jsonl")[1::2], SPANISH)
    searcher = library.Searcher("xquad-es")

    def without_its_paragraph(question: dict[str, str]) -> library.Answer:
        def search(query: str, limit: int) -> list[Hit]:
            hits = searcher.search(query, 2 * limit, mode="hybrid", passages=True)
            return [hit for hit in hits if hit.id != paragraphs[question["_id"]]][:limit]

        return whole_answer(answer_in_parts(question["text"], search, link_of=lambda hit: ""))

    answers = [library.ask("xquad-es", each["text"]) for each in questions]
    lacking = list(map(without_its_paragraph, questions))
    print("XQuAD in Spanish, quoting:")
    _share("Questions answered", [answer.found for answer in answers])
    _share("Declined, once their paragraph is taken away", [not answer.found for answer in lacking])
    pairs = zip(questions, answers, strict=True)
    is_own = [answer.citations[0].id == paragraphs[each["_id"]] for each, answer in pairs if answer.found]
    _share("The first quotation is from the question's paragraph", is_own)
    refusal = languages.PHRASES["es"].not_found
    _share("Refusals that are in Spanish", [answer.answer == refusal for answer in lacking if not answer.found])
    _check_quotations("xquad-es", answers)


@cache
def _judge() -> tuple[Any, Any]:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    folder = hub.download(JUDGE)
    model = AutoModelForSequenceClassification.from_pretrained(folder)
    return AutoTokenizer.from_pretrained(folder), model.requires_grad_(False)


def is_supported(claim: str, passages: Sequence[Hit]) -> bool:
    """Tell whether entailment is the judge's likeliest verdict on a claim, for any one of some passages."""
    tokenizer, model = _judge()
    for hit in passages:
        pair = tokenizer(f"{title_of(hit)}: {hit.text}", claim, truncation="only_first", return_tensors="pt")
        if model(**pair).logits[0].argmax() == model.config.label2id["entailment"]:
            return True
    return False


@contextmanager
def _watching_checks() -> Iterator[list[tuple[str, bool, float]]]:
    """Yield a list that gets each statement that Arno checks, with whether it was shown and the seconds it took."""
    checks = []
    support_for = checking.support_for

    def watched(statement: Any, *arguments: Any, **options: Any) -> Hit | None:
        start = time.perf_counter()
        support = support_for(statement, *arguments, **options)
        checks.append((statement.claim or statement.text, bool(support), time.perf_counter() - start))
        return support

    with patch.object(checking, "support_for", watched):
        yield checks


def _plainly_asked(writer: Writer, question: str, passages: Sequence[Hit]) -> list[str]:
    """Return the statements that a model writes when it is simply given the passages and the question."""
    context = "\n\n".join(f"{title_of(hit)}\n{hit.text}" for hit in passages)
    text = f"Answer the question using the passages below.\n\n{context}\n\nQuestion: {question}"
    with writer.drafting([{"role": "user", "content": text}]) as draft:
        return [statement.claim or statement.text for statement in statements_in(draft)]


def writing() -> None:
    """Print the share of unsupported statements with a plain prompt and with `ask`, on the questions that it takes up.

    Both get the same passages. Sentences that Arno quotes in place of a withheld answer are not counted for it.
    """
    shuffled = random.Random(1).sample(_unseen(), len(_unseen()))
    reading_models.load_checker()
    verdicts: dict[str, list[bool]] = {"plain": [], "drafted": [], "shown": [], "withheld": []}
    seconds = []
    answers = []
    with closing(Writer(server_named("writer", library.release("clapnq")["index"]))) as writer:
        for each in shuffled:
            start = time.perf_counter()
            with _watching_checks() as checks:
                answer = library.ask("clapnq", each["question"], server="writer")
            if not answer.sent:
                continue
            seconds.append((time.perf_counter() - start, sum(taken for _, _, taken in checks)))
            answers.append(answer)
            for claim in _plainly_asked(writer, each["question"], answer.sent):
                verdicts["plain"].append(not is_supported(claim, answer.sent))
            for claim, is_shown, _ in checks:
                is_unsupported = not is_supported(claim, answer.sent)
                verdicts["drafted"].append(is_unsupported)
                verdicts["shown" if is_shown else "withheld"].append(is_unsupported)
            if len(answers) == WRITTEN:
                break
    print(f"CLAPNQ, written by {WRITER} for {len(answers)} questions, and judged by {JUDGE}:")
    _share("Unsupported statements with a plain prompt", verdicts["plain"])
    _share("Unsupported statements with Arno's prompt, before its check", verdicts["drafted"])
    _share("Unsupported statements that Arno shows", verdicts["shown"])
    _share("Unsupported statements among those that it withholds", verdicts["withheld"])
    _share("Answers that are written, and not quoted or declined", [a.found and a.answer[0] != ">" for a in answers])
    _check_quotations("clapnq", answers)
    whole, checked = map(statistics.median, zip(*seconds, strict=True))
    print(f"  An answer takes {whole:.1f} s, and checking it {checked:.1f} s, at the median.")
