"""Setting an answer's Markdown as HTML, with its code and formulas. A model wrote it, so it gets no link or picture."""

import re
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

import nh3
from latex2mathml.converter import convert
from markdown_it import MarkdownIt
from markupsafe import Markup, escape
from mdit_py_plugins.dollarmath import dollarmath_plugin
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

_MATH_TAGS = {"math", "mi", "mn", "mo", "mrow", "msub", "msup", "msubsup", "mfrac", "msqrt", "mroot", "mtext", "mspace"}
_MATH_TAGS |= {"mover", "munder", "munderover", "mtable", "mtr", "mtd", "mstyle", "mpadded", "mphantom"}
_MATH_ATTRIBUTES = {
    "display",
    "displaystyle",
    "stretchy",
    "fence",
    "form",
    "accent",
    "mathvariant",
    "linethickness",
    "width",
}
_CODE_OR_BRACKETED_MATH = re.compile(r"(```.*?```|`[^`\n]*`)|\\\((.+?)\\\)|\\\[(.+?)\\\]", re.DOTALL)
_CITATION = re.compile(r"\[(\d{1,3})\]")
_MOST_FORMULA_CHARACTERS = 2000


def of_answer(text: str, anchor: str, numbers: Collection[int] | None = None) -> Markup:
    """Return an answer as HTML. Each of the `numbers` in brackets links to `anchor-NUMBER`. None stands for all."""
    with_dollars = _CODE_OR_BRACKETED_MATH.sub(_in_dollars, text)
    return Markup(_parser().render(with_dollars, {"anchor": anchor, "numbers": numbers}))


def _in_dollars(match: re.Match[str]) -> str:
    """Return a formula in LaTeX's brackets as one in dollar signs, which the parser reads. Code stays as it is."""
    code, inline, displayed = match.groups()
    return code or (f"${inline.strip()}$" if inline else f"$${displayed.strip()}$$")


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"html": False, "highlight": _highlighted}).enable("table")
    parser.disable(["link", "image", "autolink", "reference", "heading", "lheading"])
    parser.use(
        dollarmath_plugin,
        allow_labels=False,
        allow_space=False,
        allow_digits=False,
        double_inline=True,
        renderer=_formula,
    )
    parser.add_render_rule("text", _text_with_citations)
    return parser


def _text_with_citations(renderer: Any, tokens: Sequence[Any], index: int, options: Any, env: Any) -> str:
    """Render a piece of text as HTML, in which each citation's number links to its source."""

    def linked(match: re.Match[str]) -> str:
        if env["numbers"] is not None and int(match[1]) not in env["numbers"]:
            return match[0]
        return Markup('<a class="cite" href="#{}-{}">{}</a>').format(env["anchor"], match[1], match[0])

    return _CITATION.sub(linked, str(escape(tokens[index].content)))


def _highlighted(code: str, language: str, _: str) -> str:
    """Return code with its words marked for colouring, or an empty text to have it shown plainly."""
    try:
        return highlight(code, get_lexer_by_name(language), HtmlFormatter(nowrap=True))
    except ClassNotFound:
        return ""


def _formula(latex: str, options: dict[str, Any]) -> str:
    """Return a formula as MathML, or as its source if that cannot be read."""
    try:
        markup = convert(latex[:_MOST_FORMULA_CHARACTERS], display="block" if options["display_mode"] else "inline")
    except Exception:  # The library has an exception for each kind of mistake, and no base class.
        markup = ""
    if not markup or len(latex) > _MOST_FORMULA_CHARACTERS:
        return Markup("<code>{}</code>").format(latex)
    return nh3.clean(markup, tags=_MATH_TAGS, attributes={"*": _MATH_ATTRIBUTES})
