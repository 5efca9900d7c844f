"""The portal's rules, texts and citations, with no server."""

import re
from pathlib import Path

import pytest

import arno.portal
from arno import Refused, Site
from arno.collection.search.hits import Hit
from arno.portal import citing, readers, rendering, sign_in
from arno.portal.readers import PortalReader, Tokens
from arno.site.portal_settings import Portal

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
    italian = rendering.messages("it")
    assert texts == italian.keys()
    assert [text for text in texts if set(re.findall("{.*?}", text)) != set(re.findall("{.*?}", italian[text]))] == []


def test_a_citation_keeps_its_text_as_text():
    metadata = {"title": "50% of {a}\n\\input", "author": ["Rossi, Ada", "Arts and Crafts"], "year": 1883}
    hit = Hit("a.xml", 1, "words", "a.xml", metadata, None, "c@1", "42")
    assert citing.plain(hit, "URL") == "Rossi, Ada; Arts and Crafts. 50% of {a} \\input (1883), p. 42. c@1. URL"
    assert citing.bibtex(hit, "URL").splitlines()[1:5] == [
        "  author = {Rossi, Ada and {Arts and Crafts}},",
        r"  title = {{50\% of \textbraceleft{}a\textbraceright{} \textbackslash{}input}},",
        "  year = {1883},",
        "  pages = {42},",
    ]


def test_an_excerpt_shows_the_matches_and_escapes_the_rest():
    text = "far " * 200 + "<b> near " + "on " * 200
    shown = str(rendering.excerpt(text, [(804, 808)]))
    assert re.fullmatch(r"… (far )+&lt;b&gt; <mark>near</mark>( on)+ …", shown)
