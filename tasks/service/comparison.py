"""The step that asks a service's main model and its candidate the same recorded prompts."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from arno import Context, Needs, Ref, Refused, step
from arno.models.inference_server import InferenceServer, Rejected, require_clearance
from arno.tasks import tables
from arno.tasks.language import chats, text_measures, thinking
from arno.tasks.language.chats import Chat, Form

MOST_PROMPTS = 2000
_MOST_TOKENS = 512
_MOST_NAMED = 3


@step(id="arno.tasks.service.comparison.compare_served", version=2, needs=Needs(memory="1GB", interactive=True))
def compare_served(ctx: Context, prompts: Ref, main: dict[str, Any], candidate: dict[str, Any]) -> dict[str, Any]:
    """Write both models' answers to `answers.parquet`, and return the chrF of each against the recorded answers.

    The value also has their `difference`, and each figure has a 95% interval. `unanswered` has the places of the
    prompts that each model gave no answer to.
    """
    import pyarrow as pa

    recorded = read(ctx, prompts)
    references = [chat.messages[-1]["content"] for chat in recorded]
    answers = {}
    for role, server in (("main", main), ("candidate", candidate)):
        require_clearance(server, [prompts])
        asked = InferenceServer(server)
        with asked.client() as client, ThreadPoolExecutor(server["concurrency"]) as pool:
            answers[role] = list(pool.map(partial(_answer, asked, client), recorded))
    places = [chat.place for chat in recorded]
    tables.write(ctx.out / "answers.parquet", pa.table({"place": places, "reference": references, **answers}))
    return scored(places, references, answers)


def scored(places: list[str], references: list[str], answers: dict[str, list[str]]) -> dict[str, Any]:
    """Return the value of `compare_served`, given each model's answers, which are empty where it gave none.

    A prompt that neither model has answered tells nothing, and is left out. Refuse if most prompts are such.
    """
    pairs = enumerate(zip(answers["main"], answers["candidate"], strict=True))
    telling = [position for position, pair in pairs if any(pair)]
    if 2 * len(telling) < len(places):
        raise Refused(
            f"Neither model answered {len(places) - len(telling):,} of the {len(places):,} test prompts, so the two "
            "cannot be compared. Give prompts that the models accept, and that leave room in the context for an answer."
        )

    def rows(role: str) -> list[dict[str, Any]]:
        """Return one model's answers as `text_measures` takes them. A server gives no loss, so that is a dummy."""
        pairs = ((answers[role][position], references[position]) for position in telling)
        return [{"answer": answer, "references": [reference], "loss": 0, "tokens": 1} for answer, reference in pairs]

    scores = text_measures.compare(rows("main"), rows("candidate"), seed=0)
    chrf = {
        "main": scores["base"]["chrf"],
        "candidate": scores["tuned"]["chrf"],
        "difference": scores["difference"]["chrf"],
    }
    unanswered = {
        role: [place for place, answer in zip(places, own, strict=True) if not answer] for role, own in answers.items()
    }
    return {"prompts": len(telling), "unanswered": unanswered, **chrf}


def read(ctx: Context, prompts: Ref) -> list[Chat]:
    """Return the chats that are the test prompts. Refuse a source that has none, or more than `MOST_PROMPTS`."""
    recorded = chats.read(ctx, prompts, Form())
    if not 0 < len(recorded) <= MOST_PROMPTS:
        raise Refused(f"The test prompts are {len(recorded):,} chats. Give between 1 and {MOST_PROMPTS:,}.")
    return recorded


def _answer(server: InferenceServer, client: Any, chat: Chat) -> str:
    """Return a model's answer to a chat's last question, which is empty if the model rejects it or gives none.

    A model that spends all its tokens on thinking is asked again, with no limit but its context.
    """
    messages = [{"role": turn["role"], "content": turn["content"]} for turn in chat.messages[:-1]]
    for limit in ({"max_tokens": _MOST_TOKENS}, {}):
        try:
            reply = server.post(client, "chat/completions", {"messages": messages, "temperature": 0, **limit})
        except Rejected:
            return ""
        choice = reply.json()["choices"][0]
        answer = thinking.answer_in(choice["message"].get("content") or "")
        if answer or choice.get("finish_reason") != "length":
            break
    return answer


def verdict(scores: dict[str, Any]) -> tuple[bool, str]:
    """Return whether a candidate is no worse than the main model, and the evidence in words.

    It is worse if its score is lower by more than one point, or if the whole interval of the difference is below 0.
    """
    difference = scores["difference"]
    evidence = (
        f"On {scores['prompts']:,} test prompts its chrF is {scores['candidate']['mean']:.1f} against "
        f"{scores['main']['mean']:.1f}, a difference of {difference['low']:+.1f} to {difference['high']:+.1f}."
    )
    for role, title in (("main", "The main model"), ("candidate", "The candidate")):
        if places := scores["unanswered"][role]:
            evidence += f" {title} gave no answer to {len(places):,}, such as {'; '.join(places[:_MOST_NAMED])}."
    return difference["mean"] >= -1 and difference["high"] >= 0, evidence
