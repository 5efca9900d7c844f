"""Labels from a server, through OpenAI's `/v1/chat/completions`, many requests at a time."""

import base64
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from arno import ArnoError, Refused
from arno.site import Inference
from arno.tasks.annotation import prompting, schemas
from arno.tasks.annotation.recipe import Outcome, Question, Recipe
from arno.tasks.inference_server import InferenceServer, Rejected
from arno.tasks.language.generating import Answer


class ChatServer(InferenceServer):
    def __init__(self, recipe: Recipe) -> None:
        assert recipe.server
        super().__init__(recipe.server)
        self.recipe, self.checker = recipe, schemas.Checker(recipe.schema, recipe.is_bare)

    def label(self, questions: list[Question]) -> list[Outcome]:
        pool = ThreadPoolExecutor(self.settings.get("concurrency", Inference.model_fields["concurrency"].default))
        with self.client() as client:
            try:
                return list(pool.map(partial(self._label, client), questions))
            finally:
                pool.shutdown(cancel_futures=True)

    def _label(self, client: Any, question: Question) -> Outcome:
        for attempt in range(prompting.TRIES):
            most = self.recipe.max_tokens * (2 if attempt else 1)
            try:
                reply = self._ask(client, question, most, attempt)
            except Rejected as rejection:
                self._require_working(client, question)
                return Outcome(error=str(rejection))
            if not (outcome := prompting.judged(self.recipe, self.checker, reply, most)).error:
                break
        return outcome

    def _require_working(self, client: Any, rejected: Question) -> None:
        """If it rejects the shortest question too, the fault is not the item's."""
        try:
            self._ask(client, Question("Hello", rejected.picture and _blank_picture()), 1, 0)
        except Rejected as rejection:
            raise Refused(f"{rejection}\nIt refuses even a short question of this form.") from None

    def _ask(self, client: Any, question: Question, most: int, attempt: int) -> Answer:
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
        answer = self.post(client, "chat/completions", body)
        try:
            choice = answer.json()["choices"][0]
            text = (choice["message"].get("content") or "").encode(errors="replace").decode()
            return Answer(text.strip(), choice.get("finish_reason") != "length")
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ArnoError(f"{self.title} did not answer as OpenAI's chat API does.") from None


def _blank_picture() -> bytes:
    import io

    from PIL import Image

    Image.new("RGB", (64, 64), "white").save(stream := io.BytesIO(), "JPEG")
    return stream.getvalue()
