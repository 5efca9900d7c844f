"""The portal's rules, texts and citations, with no server."""

import ast
import random
import re
from dataclasses import replace
from pathlib import Path

import pytest

import arno.portal
from arno import Refused, Site
from arno.collection import word_sketches
from arno.collection.search.hits import Hit
from arno.portal import citations, passage_html, readers, rendering, sign_in
from arno.portal.readers import PortalReader, Tokens
from arno.site.portal_settings import Portal
from support.corpora import WORDS

READERS = {"open": ["anyone"], "c-*": ["signed-in"], "c-own": ["staff"], "secret": ["staff", "anyone"], "s*": ["other"]}
PEOPLE = {"nobody": PortalReader()} | {name: PortalReader.known(name, [name]) for name in ("staff", "other", "owner")}


@pytest.mark.parametrize(
    ("name", "level", "clearance", "allowed"),
    [
        ("open", "internal", "internal", "nobody staff other owner"),
        ("open", "internal", "public", ""),
        ("unlisted", "public", "internal", "owner"),
        ("c-1", "internal", "internal", "staff other owner"),
        ("c-own", "internal", "internal", "staff owner"),
        ("secret", "restricted", "internal", ""),
        ("secret", "restricted", "restricted", "staff"),
        ("shadow", "restricted", "restricted", ""),
    ],
)
def test_who_may_read(name, level, clearance, allowed):
    settings = Portal(readers=READERS, clearance=clearance)
    assert [who for who, reader in PEOPLE.items() if readers.may_read(settings, reader, name, level)] == allowed.split()


def test_a_token_that_the_site_names_must_be_set():
    settings = Portal(tokens={"a": {"variable": "TOKEN_A", "groups": ["owner"]}})
    with pytest.raises(Refused, match="TOKEN_A holds the token a"):
        Tokens(settings, "me")


def test_a_token_that_the_site_names_cannot_join_the_owners_group(monkeypatch):
    settings = Portal(tokens={"a": {"variable": "TOKEN_A", "groups": ["owner"]}})
    monkeypatch.setenv("TOKEN_A", "same")
    assert "owner" not in Tokens(settings, "me").reader("same", {}).groups


def test_a_token_that_the_site_names_must_differ_from_the_owners_token(monkeypatch):
    settings = Portal(tokens={"a": {"variable": "TOKEN_A", "groups": ["owner"]}})
    monkeypatch.setenv("TOKEN_A", "same")
    monkeypatch.setenv("ARNO_PORTAL_TOKEN", "same")
    with pytest.raises(Refused, match="are the same"):
        Tokens(settings, "me")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[portal.tokens.a]\nvariable = 'A'\ngroup = []", "Did you mean groups?"),
        ("[portal.oidc]\nissuer = 'http://login.example.org'\nclient_id = 'a'", "by https"),
        ("[portal]\nurl = 'https://a:b@example.org'", "no password"),
    ],
)
def test_a_wrong_setting_is_refused(home, tmp_path, text, message):
    (tmp_path / "site.toml").write_text(text)
    with pytest.raises(Refused, match=re.escape(message)):
        Site.load(tmp_path / "site.toml")


def test_a_sign_in_leads_to_no_other_site():
    paths = ("/runs?a=1", "//example.org", "/\\example.org", "https://example.org", "/\t/example.org")
    assert list(map(sign_in.own_path, paths)) == ["/runs?a=1", "/", "/", "/", "/"]


def test_every_text_of_the_pages_is_in_italian_with_the_same_blanks():
    pages = "".join(file.read_text() for file in Path(arno.portal.__file__).parent.glob("templates/*"))
    texts = {text for _, text in re.findall(r"""\b_\((["'])(.*?)\1[,)]""", pages)}
    texts |= {text for pair in re.findall(r'counted\([^"]*"(.*?)", "(.*?)"\)', pages) for text in pair}
    for file in (
        file for package in (arno.portal, arno.collection) for file in Path(package.__path__[0]).rglob("*.py")
    ):
        calls = (node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Call))
        texts |= {call.args[0].value for call in calls if getattr(call.func, "id", "") == "Message"}
    italian = rendering.messages("it")
    assert texts == italian.keys()

    def blanks(text):
        return set(re.findall(r"{(\w+)", text)) - {"advice"}  # That is English from elsewhere.

    assert [text for text in texts if blanks(text) != blanks(italian[text])] == []


def test_a_citation_keeps_its_text_as_text():
    metadata = {"title": "50% of {a}\n\\input", "author": ["Rossi, Ada", "Arts and Crafts"], "year": 1883}
    hit = Hit("a.xml", 1, "words", "a.xml", metadata, None, "c@1", "42")
    assert citations.plain(hit, "URL") == "Rossi, Ada; Arts and Crafts. 50% of {a} \\input (1883), p. 42. c@1. URL"
    assert citations.bibtex(hit, "URL").splitlines()[1:5] == [
        "  author = {Rossi, Ada and {Arts and Crafts}},",
        r"  title = {{50\% of \textbraceleft{}a\textbraceright{} \textbackslash{}input}},",
        "  year = {1883},",
        "  pages = {42},",
    ]


def test_an_excerpt_shows_the_matches_and_escapes_the_rest():
    text = "far " * 200 + "<b> near " + "on " * 200
    shown = str(passage_html.excerpt(text, [(804, 808)]))
    assert re.fullmatch(r"… (far )+&lt;b&gt; <mark>near</mark>( on)+ …", shown)


def test_a_range_of_pages_and_a_vague_year_are_cited_in_every_form():
    metadata = {"title": "Una\ndonna", "author": "Rossi, Ada", "year": 1850, "date_as_written": "ca. 1850"}
    hit = Hit("a.xml", 1, "=1+1", "a.xml", metadata, None, "c@1", "20", last_label="21")
    assert citations.plain(hit, "URL") == "Rossi, Ada. Una donna (ca. 1850), pp. 20\u201321. c@1. URL"
    assert "pages = {20--21}" in citations.bibtex(hit, "URL")
    assert citations.ris(hit, "URL").split("\r\n") == [
        *("TY  - GEN", "AU  - Rossi, Ada", "TI  - Una donna", "PY  - 1850", "N1  - ca. 1850"),
        *("SP  - 20", "EP  - 21", "DB  - c@1", "UR  - URL", "ER  - ", ""),
    ]
    assert b",ca. 1850,20,21,'=1+1," in citations.LIST_FORMATS["csv"].write([(hit, "URL")])


WRAPPED = """Quel ramo del lago di Como, che volge a mezzogiorno, tra due catene non
interrotte di monti, tutto a seni e a golfi, a seconda dello sporgere e del ri-
entrare di quelli.
Vien, quasi a un tratto, a ristringersi, e a prender corso e figura di fiume:

- un promontorio a destra, e un'ampia costiera dall'altra parte, e il ponte che
- ivi congiunge le due rive"""


def test_hard_wrapped_text_flows_and_keeps_its_paragraphs_and_lists():
    text = passage_html.flowing(WRAPPED)
    assert len(text) == len(WRAPPED)
    lines = str(passage_html.marked(text, ())).split("\n")
    assert [line[:9] for line in lines] == ["Quel ramo", "Vien, qua", "", "- un prom", "- ivi con"]
    assert "del ri-entrare" in lines[0]


def test_verse_keeps_its_lines():
    verse = "Nel mezzo del cammin di nostra vita\nmi ritrovai per una selva oscura,\nché la diritta via era smarrita."
    assert passage_html.flowing(verse) == verse


@pytest.mark.parametrize("seed", range(20))
def test_a_sketch_finds_its_place_after_a_correction_and_nothing_in_another_text(seed):
    generator = random.Random(seed)
    text = generator.choices(WORDS, k=3000)
    place = generator.randrange(20, 2900)
    text[place] = "citata"
    sketch = word_sketches.sketch_of(" ".join(text), len(" ".join(text[:place])) + 1)

    def passages(some_words):
        empty = Hit("a", 0, "", "a", {}, None, "c@2")
        return [replace(empty, passage=n, text=" ".join(some_words[n * 70 :][:70])) for n in range(44)]

    text[place + generator.randrange(1, 10)] = "corretta"
    text.insert(place - generator.randrange(1, 6), "aggiunta")
    hit, offset = word_sketches.find(sketch, passages(text), expected=0)
    assert hit.text[offset:].startswith("citata")
    assert word_sketches.find(sketch, passages(generator.choices(WORDS, k=3000)), expected=0) is None
