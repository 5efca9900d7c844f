"""Labels from a server, through OpenAI's `/v1/chat/completions`, many requests at a time."""

import base64
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from arno import ArnoError, Refused
from arno.models.inference_server import InferenceServer, Rejected
from arno.site.site_file import Inference
from arno.tasks.annotation import prompting, schemas
from arno.tasks.annotation.recipe import LabelOutcome, LabelQuestion, Recipe
from arno.tasks.language import thinking
from arno.tasks.language.generating import Answer

# The ways to ask for an answer with no thinking before it. The first that a server accepts is used.
_THINKING_OFF: tuple[dict[str, Any], ...] = (
    {"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "none"},
    {"chat_template_kwargs": {"enable_thinking": False}},
    {},
)
_WHOLE = ("stop", "eos_token", "stop_sequence")  # Hugging Face's TGI has the last two for OpenAI's first
_SHORTEST_CUT_BYTES = 1000  # a shorter prompt fits in any context
_MOST_BYTES_A_TOKEN = 6
_TOKENS_FOR_A_GREETING = 1024


@dataclass(frozen=True)
class Reply:
    """A server's reply to one chat request."""

    text: str
    finish_reason: str | None
    prompt_tokens: int  # 0 if the server does not count them
    answer_tokens: int
    is_from_ollama: bool


class ChatServer(InferenceServer):
    """An inference server that labels questions by a recipe, through OpenAI's chat API."""

    def __init__(self, recipe: Recipe) -> None:
        assert recipe.server
        super().__init__(recipe.server)
        self.recipe = recipe
        self.checker = schemas.AnswerChecker(recipe.schema, recipe.is_bare)
        self._thinking_off = _THINKING_OFF[0]
        self._starts_within_thinking: bool | None = None
        self._probing = threading.Lock()

    def label(self, questions: list[LabelQuestion]) -> list[LabelOutcome]:
        """Ask the server the questions, many at a time, and return an outcome for each in the same order."""
        pool = ThreadPoolExecutor(self.settings.get("concurrency", Inference.model_fields["concurrency"].default))
        with self.client() as client:
            try:
                return list(pool.map(partial(self._label, client), questions))
            finally:
                pool.shutdown(cancel_futures=True)

    def _label(self, client: Any, question: LabelQuestion) -> LabelOutcome:
        """Label one question. If the server rejects the request, ask again in another form, or return the error.

        Raise Refused if the server rejects even a short question in every form.
        """
        thinking_off = self._thinking_off
        try:
            return self._try_to_label(client, question)
        except Rejected as rejection:
            self._find_accepted_form(client, question)
            if self._thinking_off != thinking_off:
                return self._label(client, question)
            return LabelOutcome(error=str(rejection))

    def _try_to_label(self, client: Any, question: LabelQuestion) -> LabelOutcome:
        """Ask one question until an answer is usable or the tries run out. Later tries may use twice the tokens."""
        for attempt in range(prompting.TRIES):
            max_tokens = self.recipe.max_tokens * (2 if attempt else 1)
            reply = self._ask(client, question, max_tokens, attempt)
            if self._lost_part_of_the_prompt(client, question, reply):
                return LabelOutcome(
                    error=f"{self.title} has too small a context for this prompt and its answer, and left part of the "
                    "prompt out. Raise its context, which for Ollama is OLLAMA_CONTEXT_LENGTH, and run again with "
                    "--retry-failed. Or lower --max-characters."
                )
            outcome = self._judged(client, reply, max_tokens)
            if not outcome.error:
                break
        return outcome

    def _judged(self, client: Any, reply: Reply, most: int) -> LabelOutcome:
        """Return the labels in a reply, or an error that says why the reply is unusable. `most` is the token limit."""
        is_whole = reply.finish_reason in _WHOLE
        if not is_whole and reply.finish_reason != "length":
            return prompting.unusable(f"the server broke it off (finish_reason: {reply.finish_reason})", reply.text)
        may_be_kept_cut = not is_whole and self.recipe.answers == "free" and thinking.CLOSING not in reply.text
        if may_be_kept_cut and self._replies_start_within_thinking(client):
            return prompting.unusable(f"the model was still thinking after {most} tokens", reply.text)
        return prompting.judged(self.recipe, self.checker, Answer(reply.text, is_whole), most)

    def _replies_start_within_thinking(self, client: Any) -> bool:
        """Tell whether the server's template opens the model's thinking.

        If it does, a reply that is cut short shows no sign of being only thinking.
        """
        with self._probing:
            if self._starts_within_thinking is None:
                try:
                    greeting = self._ask(client, LabelQuestion("Hello"), most=_TOKENS_FOR_A_GREETING, attempt=0).text
                except Rejected:  # The server's context is too small for a model that thinks.
                    greeting = ""
                self._starts_within_thinking = thinking.CLOSING in greeting and thinking.OPENING not in greeting
            return self._starts_within_thinking

    def _lost_part_of_the_prompt(self, client: Any, question: LabelQuestion, reply: Reply) -> bool:
        """Tell whether the server cut the prompt to fit its context, which Ollama does without saying so.

        The prompt is sent again, longer by a word for each token of the answer. A server that has room counts them all.
        """
        size = len(f"{self.recipe.system or ''}{self.recipe.preface}{question.text}".encode(errors="replace"))
        is_long = size >= _SHORTEST_CUT_BYTES or bool(question.picture)
        is_suspect = reply.is_from_ollama or size > _MOST_BYTES_A_TOKEN * reply.prompt_tokens
        if not (reply.prompt_tokens and is_long and is_suspect):
            return False
        words = reply.answer_tokens + 4
        longer = self._ask(client, LabelQuestion(question.text + " a" * words, question.picture), most=1, attempt=0)
        return longer.prompt_tokens - reply.prompt_tokens < words - 2  # tokens may merge where the words are joined on

    def _find_accepted_form(self, client: Any, rejected: LabelQuestion) -> None:
        """Settle on a form of request that the server accepts for the shortest question, or refuse if there is none."""
        shortest = LabelQuestion("Hello", rejected.picture and _blank_picture())
        with self._probing:
            for thinking_off in _THINKING_OFF[_THINKING_OFF.index(self._thinking_off) :]:
                try:
                    self._post(client, self._body(shortest, most=1, attempt=0) | thinking_off)
                except Rejected as rejection:
                    cause = str(rejection)
                else:
                    self._thinking_off = thinking_off
                    return
        raise Refused(f"{cause}\nIt refuses even a short question of this form.")

    def _ask(self, client: Any, question: LabelQuestion, most: int, attempt: int) -> Reply:
        """Send one question, with thinking turned off where the server allows that, and return the reply."""
        return self._post(client, self._body(question, most, attempt) | self._thinking_off)

    def _body(self, question: LabelQuestion, most: int, attempt: int) -> dict[str, Any]:
        """Return the chat request for a question, with `most` as the token limit. Only a retry samples at random."""
        content: Any = self.recipe.preface + question.text
        if question.picture:
            url = f"data:image/jpeg;base64,{base64.b64encode(question.picture).decode()}"
            content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": content}]
        body = {"messages": prompting.messages(self.recipe, content), "max_tokens": most, "seed": attempt}
        body["temperature"] = 0.7 if attempt else 0
        if not self.recipe.is_bare:
            body["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "labels", "schema": self.recipe.schema},
            }
        return body

    def _post(self, client: Any, body: dict[str, Any]) -> Reply:
        """Send a chat request and return the reply. Raise ArnoError if the response is not in OpenAI's form."""
        response = self.post(client, "chat/completions", body)
        try:
            answer = response.json()
            choice = answer["choices"][0]
            usage = answer.get("usage") or {}
            return Reply(
                text=(choice["message"].get("content") or "").encode(errors="replace").decode().strip(),
                finish_reason=choice.get("finish_reason"),
                prompt_tokens=int(usage.get("prompt_tokens") or 0),
                answer_tokens=int(usage.get("completion_tokens") or 0),
                is_from_ollama=answer.get("system_fingerprint") == "fp_ollama",
            )
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ArnoError(f"{self.title} did not answer as OpenAI's chat API does.") from None


def _blank_picture() -> bytes:
    """Return a small white JPEG, with which to test whether a server takes pictures."""
    import io

    from PIL import Image

    stream = io.BytesIO()
    Image.new("RGB", (64, 64), "white").save(stream, "JPEG")
    return stream.getvalue()
