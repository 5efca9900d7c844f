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


@step(id="arno.tasks.service.comparison.compare_served", version=1, needs=Needs(memory="1GB", interactive=True))
def compare_served(ctx: Context, prompts: Ref, main: dict[str, Any], candidate: dict[str, Any]) -> dict[str, Any]:
    """Write both models' answers to `answers.parquet`, and return the chrF of each against the recorded answers.

    The value also has their `difference`, and each figure has a 95% interval.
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

    def rows(role: str) -> list[dict[str, Any]]:
        """Return one model's answers as `text_measures` takes them. A server gives no loss, so that is a dummy."""
        pairs = zip(answers[role], references, strict=True)
        return [{"answer": answer, "references": [reference], "loss": 0, "tokens": 1} for answer, reference in pairs]

    scores = text_measures.compare(rows("main"), rows("candidate"), seed=0)
    chrf = {
        "main": scores["base"]["chrf"],
        "candidate": scores["tuned"]["chrf"],
        "difference": scores["difference"]["chrf"],
    }
    return {"prompts": len(recorded), **chrf}


def read(ctx: Context, prompts: Ref) -> list[Chat]:
    """Return the chats that are the test prompts. Refuse a source that has none, or more than `MOST_PROMPTS`."""
    recorded = chats.read(ctx, prompts, Form())
    if not 0 < len(recorded) <= MOST_PROMPTS:
        raise Refused(f"The test prompts are {len(recorded):,} chats. Give between 1 and {MOST_PROMPTS:,}.")
    return recorded


def _answer(server: InferenceServer, client: Any, chat: Chat) -> str:
    """Return a model's answer to a chat's last question. A question that it rejects has an empty answer."""
    messages = [{"role": turn["role"], "content": turn["content"]} for turn in chat.messages[:-1]]
    body = {"messages": messages, "temperature": 0, "max_tokens": _MOST_TOKENS}
    try:
        reply = server.post(client, "chat/completions", body)
    except Rejected:
        return ""
    text = reply.json()["choices"][0]["message"].get("content") or ""
    return text.rpartition(thinking.CLOSING)[2].strip()


def verdict(scores: dict[str, Any]) -> tuple[bool, str]:
    """Return whether a candidate is no worse than the main model, and the evidence in a sentence.

    It is worse if its score is lower by more than one point, or if the whole interval of the difference is below 0.
    """
    difference = scores["difference"]
    evidence = (
        f"On {scores['prompts']:,} test prompts its chrF is {scores['candidate']['mean']:.1f} against "
        f"{scores['main']['mean']:.1f}, a difference of {difference['low']:+.1f} to {difference['high']:+.1f}."
    )
    return difference["mean"] >= -1 and difference["high"] >= 0, evidence
