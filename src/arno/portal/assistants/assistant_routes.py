"""The routes of the assistants' pages."""

import json
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import aclosing
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import RedirectResponse, Response, StreamingResponse
from starlette.concurrency import run_in_threadpool

from arno.collection.answers.answering import MOST_CHARACTERS
from arno.collection.search.messages import Message
from arno.portal import forms, refusals, rendering
from arno.portal.assistants import answer_html, asking, conversations, teaching, use
from arno.portal.assistants.conversations import Conversations, ShownAnswer
from arno.portal.assistants.directory import OpenAssistant
from arno.portal.forms import PostedForm
from arno.portal.readers import Tokens
from arno.portal.refusals import Forbidden, NotFound, NotSignedIn
from arno.portal.visits import Visit


def routes(visit_of: Callable[[Any, str], Visit], tokens: Tokens) -> APIRouter:
    """Return the router of the list of assistants, of each one's chat, and of its teacher's page."""
    router = APIRouter(include_in_schema=False, prefix="/assistants")

    def own_conversations(request: Request, visit: Visit, assistant: OpenAssistant) -> Conversations:
        """Return the reader's conversations. A token does not open them, since its holder can name anyone with it."""
        if request.headers.get("authorization") or visit.reader.has_site_token:
            raise Forbidden(Message("Conversations open only for a person who has signed in."))
        workspace = visit.service.workspace
        secret = tokens.session_key() if tokens.has_lasting_secrets else workspace.keyring.secret_for("conversations")
        return Conversations(workspace.storage, assistant.folder, secret.encode(), visit.reader.name)

    def back_to(request: Request, path: str) -> Response:
        return RedirectResponse(f"{request.app.state.prefix}/assistants/{path}", 303)

    @router.get("")
    def assistants(request: Request) -> Response:
        visit = visit_of(request, "page")
        with visit.recorded("list_assistants"):
            if not visit.reader.is_known:
                raise NotSignedIn(Message("Sign in to use the assistants."))
            found = visit.service.assistants.all().values()
            usable = [each for each in found if asking.may_use(visit.service, each, visit.reader)]
            return rendering.page(request, visit.reader, "assistants", assistants=usable)

    @router.get("/{name}")
    def chat(request: Request, name: str, chat: str = "") -> Response:
        visit = visit_of(request, "page")
        with visit.recorded("open_assistant"):
            assistant = asking.find(visit, name)
            own = own_conversations(request, visit, assistant)
            turns = own.turns(chat) if conversations.is_id(chat) else []
            if chat and not turns:
                raise NotFound(Message("You have no such conversation. It may have expired."))
            cited = {each.collection for turn in turns if turn.answer for each in turn.answer.citations}
            readable = (each for each in assistant.current if asking.may_read_all(visit.service, each, visit.reader))
            shelf = asking.shelf_of(visit, sorted(cited & {name for each in readable for name in each.collections}))
            shown = [
                (turn.question.text, turn.answer if asking.still_stands(shelf, turn.answer) else None) for turn in turns
            ]
            view: dict[str, Any] = {
                "assistant": assistant,
                "chat": chat or conversations.new_id(),
                "turns": shown,
                "titles": own.titles(),
                "left": _questions_left(visit, assistant),
                "is_teacher": assistant.is_taught_by(visit.reader),
                "form_token": forms.token_of(request),
                "most_characters": MOST_CHARACTERS,
                "set_in_html": answer_html.of_answer,
            }
            return rendering.page(request, visit.reader, "chat", **view)

    def answered(
        request: Request, visit: Visit, name: str, form: dict[str, str]
    ) -> Generator[dict[str, Any], None, None]:
        """Answer a question and store the turn. Yield what the page's script is to show, as the answer grows."""
        chat = form.get("chat", "")
        question = form.get("question", "").replace("\r\n", "\n").strip()
        assistant = asking.find(visit, name)
        own = own_conversations(request, visit, assistant)
        if not conversations.is_id(chat):
            raise NotFound(Message("You have no such conversation. It may have expired."))
        earlier = [turn.question.text for turn in own.turns(chat)]
        anchor = f"source-{len(earlier) + 1}"
        text = ""
        for part in asking.ask(visit, name, question, chat, earlier):
            if isinstance(part, ShownAnswer):
                own.add(chat, question, part, assistant.main.keep_days, share="share" in form)
                whole = rendering.fragment(request, "chat_parts", "answer", part, anchor, answer_html.of_answer)
                left = rendering.fragment(request, "chat_parts", "allowance", _questions_left(visit, assistant))
                yield {"answer": whole, "left": left}
            else:
                text += part
                yield {"draft": answer_html.of_answer(text, anchor)}

    @router.post("/{name}")
    async def ask(request: Request, name: str, form: PostedForm) -> Response:
        visit = await run_in_threadpool(visit_of, request, "page")
        updates = asking.in_threads(answered(request, visit, name, form))
        if "application/x-ndjson" not in request.headers.get("accept", ""):  # The page works without its script.
            async for _ in updates:
                pass
            return back_to(request, f"{name}?chat={form['chat']}#latest")

        async def lines() -> AsyncIterator[str]:
            try:
                async with aclosing(updates):  # type: ignore[type-var]
                    async for update in updates:
                        yield json.dumps(update) + "\n"
            except refusals.FAILURES as error:
                words = "" if isinstance(error, asking.Unavailable) else refusals.words_for(error)
                kind = refusals.kind_of(error)[1]
                yield json.dumps({"refusal": rendering.fragment(request, "chat_parts", "refusal", kind, words)}) + "\n"

        return StreamingResponse(lines(), media_type="application/x-ndjson", headers={"X-Accel-Buffering": "no"})

    @router.post("/{name}/delete")
    def delete(request: Request, name: str, form: PostedForm) -> Response:
        visit = visit_of(request, "page")
        with visit.recorded("delete_conversation"):
            own = own_conversations(request, visit, asking.find(visit, name))
            if form.get("chat") == "all":
                own.delete_all()
            elif conversations.is_id(form.get("chat", "")):
                own.delete(form["chat"])
            return back_to(request, name)

    @router.get("/{name}/use")
    def teachers_page(request: Request, name: str) -> Response:
        visit = visit_of(request, "page")
        with visit.recorded("get_assistant_use"):
            view = teaching.view(visit, asking.find(visit, name, as_teacher=True))
            return rendering.page(request, visit.reader, "teaching", form_token=forms.token_of(request), **view)

    @router.post("/{name}/use")
    def teachers_act(request: Request, name: str, form: PostedForm) -> Response:
        visit = visit_of(request, "page")
        with visit.recorded("change_assistant"):
            teaching.act(visit, asking.find(visit, name, as_teacher=True), form)
            return back_to(request, f"{name}/use")

    return router


def _questions_left(visit: Visit, assistant: OpenAssistant) -> int | None:
    """Return how many more questions the reader may ask today, or None for a teacher, who has no limit."""
    if assistant.is_taught_by(visit.reader):
        return None
    counted = use.StudentUse(visit.service.workspace.storage, assistant.folder, visit.reader.name).counted()
    return max(0, assistant.main.questions_per_day - counted)
