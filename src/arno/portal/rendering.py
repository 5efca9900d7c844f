"""Pages from templates, in the reader's language."""

import hashlib
import json
import re
import tomllib
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import cache, partial
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse, Response
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from arno.catalog.report.report_page import duration
from arno.collection.search.hits import Hit, is_time, pages_cited
from arno.collection.search.messages import Message
from arno.portal import citations, passage_html, pending_sign_ins, readers, refusals, sign_in
from arno.portal.readers import PortalReader
from arno.portal.refusals import NotFound
from arno.portal.visits import UNCHANGED, Visit
from arno.values import show_size

LANGUAGES = ("en", "it")
_ASSETS = {
    "portal.css": "text/css",
    "portal.js": "text/javascript",
    "chat.js": "text/javascript",
    "chat.css": "text/css",
    "icon.svg": "image/svg+xml",
}
_NOT_KEPT = ("token", "lang", "was", "corrected")  # A page's links to itself leave these parameters out.
_MONTHS = {
    "en": "January February March April May June July August September October November December",
    "it": "gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre",
}


@cache
def _asset(name: str) -> bytes:
    """Return the bytes of one of the static files that are packaged with the portal."""
    return (files("arno.portal") / "static" / name).read_bytes()


def assets() -> APIRouter:
    """Return the router that serves the portal's style sheet, script and icon under `/static`."""
    router = APIRouter(include_in_schema=False)

    @router.get("/static/{name}")
    async def asset(name: str) -> Response:
        if name not in _ASSETS:
            raise NotFound("There is no such file.")
        return Response(_asset(name), media_type=_ASSETS[name], headers={"Cache-Control": "max-age=86400"})

    return router


def cited(hit: Hit, url: str) -> dict[str, Any]:
    """Return a hit's fields, with all that a page needs to cite the hit by its permanent link `url`."""
    return vars(hit) | {
        "title": citations.title_of(hit),
        "authors": citations.authors_of(hit),
        "year": citations.year_of(hit),
        "pages": pages_cited(hit),
        "is_time": is_time(hit.label),
        "url": url,
        "citation": citations.plain(hit, url),
        "bibtex": citations.bibtex(hit, url),
    }


def as_text(value: Any) -> str:
    """Return a value as text for a page. None is empty, and the items of a flat list are joined by semicolons."""
    if isinstance(value, list) and not any(isinstance(each, list | dict) for each in value):
        return "; ".join(map(as_text, value))
    if isinstance(value, float):
        return f"{value:.6g}"
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


@cache
def messages(language: str) -> dict[str, str]:
    """Return the translation of each English text into a language."""
    return {} if language == "en" else tomllib.loads((files("arno.portal") / f"{language}.toml").read_text("utf-8"))


@cache
def _templates(language: str) -> Environment:
    """Return the Jinja environment for a language, with the helpers that translate and format in that language."""

    def translated(text: str, /, **values: Any) -> str:
        template = messages(language).get(text, text)
        if any(isinstance(value, Markup) for value in values.values()):
            return Markup.escape(template).format(**values)
        return template.format(**values)

    def said(words: str) -> str:
        """Return the words of a refusal in this language, or an empty text if they have no translation."""
        if language == "en":
            return words
        return translated(words.template, **words.values) if isinstance(words, Message) else ""

    def number(value: int) -> str:
        return f"{value:,}".replace(",", "." if language == "it" else ",")

    def day(moment: float, with_time: bool = False) -> Markup:
        """Return a moment in UTC, marked so that the page's script can put it in the reader's own time zone."""
        when = datetime.fromtimestamp(moment, UTC)
        month = _MONTHS[language].split()[when.month - 1]
        date = f"{when.day} {month} {when.year}"
        exact = when.isoformat(timespec="seconds")
        if with_time:
            return Markup('<time datetime="{}">{}, {:%H:%M} UTC</time>').format(exact, date, when)
        return Markup('<time datetime="{}" data-day>{}</time>').format(exact, date)

    def counted(count: int, one: str, several: str) -> str:
        return translated(one if count == 1 else several, n=number(count))

    environment = Environment(loader=PackageLoader("arno.portal"), autoescape=True, undefined=StrictUndefined)
    environment.trim_blocks = True
    environment.lstrip_blocks = True
    stamp = hashlib.sha256(b"".join(map(_asset, _ASSETS))).hexdigest()[:8]
    environment.globals.update(
        _=translated, said=said, counted=counted, language=language, stamp=stamp, excerpt=passage_html.excerpt
    )
    environment.filters.update(number=number, day=day, moment=partial(day, with_time=True), text=as_text)
    environment.filters.update(size=show_size, duration=duration)
    return environment


def fragment(request: Request, template: str, macro: str, *values: Any) -> str:
    """Return what one macro of a template gives, in the reader's language, for a page's script to insert."""
    return str(getattr(_templates(language_of(request)).get_template(f"{template}.html").module, macro)(*values))


def language_of(request: Request) -> str:
    """Return a page's language: from the `lang` parameter, the cookie or `Accept-Language`, or else English."""
    accepted = re.findall(r"(?:^|,)\s*([a-z]{2})", request.headers.get("accept-language", "").lower())
    wishes = [request.query_params.get("lang"), request.cookies.get("arno-language"), *accepted]
    return next((wish for wish in wishes if wish in LANGUAGES), LANGUAGES[0])


def page(request: Request, reader: PortalReader, template: str, status: int = 200, **values: Any) -> Response:
    """Render a template with `values` as a page in the reader's language. A choice of `lang` is kept in a cookie."""
    state = request.app.state
    language = language_of(request)
    given = [(name, value) for name, value in request.query_params.multi_items() if name not in _NOT_KEPT]
    path = sign_in.own_path(sign_in.local_path(request))

    def here(add: Sequence[tuple[str, str]] = (), drop: Sequence[tuple[str, str]] = (), **changes: Any) -> str:
        """Return this page's address with the parameters `add`, without `drop`, and with `changes` set.

        A change to None removes the parameter.
        """
        kept = [(name, value) for name, value in given if value and name not in changes and (name, value) not in drop]
        changed = [(name, value) for name, value in changes.items() if value is not None]
        query = urlencode([*kept, *add, *changed])
        return f"{state.prefix}{path}?{query}" if query else state.prefix + path

    settings = state.service.settings
    common = {"prefix": state.prefix, "here": here, "reader": reader, "settings": settings, "path": path}
    common |= {"sees_runs": readers.may_see_runs(settings, reader), "given": given}
    common["has_assistants"] = bool(state.service.assistants.last_known)
    common["has_models"] = bool(state.gateway.state.offers.all() or common["has_assistants"])
    # After a sign-in that failed, another try leads to the page that was asked for at first.
    wanted = pending_sign_ins.destination(request) if path == "/signed-in" else here().removeprefix(state.prefix)
    common["sign_in"] = f"{state.base(request)}/sign-in?{urlencode({'to': wanted})}"
    response = HTMLResponse(_templates(language).get_template(f"{template}.html").render(common | values), status)
    if request.query_params.get("lang") == language:
        response.set_cookie("arno-language", language, max_age=365 * 86400, path=state.prefix or "/")
    return response


def followed(request: Request, visit: Visit, template: str, **values: Any) -> Response:
    """Render a page that its script asks for again while a run goes on. An unchanged one is not sent again."""
    response = page(request, visit.reader, template, **values)
    stamp = hashlib.sha256(response.body).hexdigest()
    if request.headers.get("x-arno-seen") == stamp:
        visit.outcome = UNCHANGED
        return Response(status_code=204)
    response.headers["X-Arno-Stamp"] = stamp
    return response


def refusal(request: Request, error: Exception, status: int, headers: Mapping[str, str]) -> Response:
    """Return the page that explains an error to the reader, with this HTTP status and these headers."""
    try:
        reader = sign_in.reader_of(request, request.app.state.tokens) if "session" in request.scope else PortalReader()
    except refusals.FAILURES:
        reader = PortalReader()
    kind = refusals.kind_of(error)[1]
    words = refusals.words_for(error)
    response = page(
        request, reader, "refusal", status, kind=kind, words=words, tried_token="token" in request.query_params
    )
    response.headers.update(headers)
    return response
