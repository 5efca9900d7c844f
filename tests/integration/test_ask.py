"""`arno ask`, `arno.ask` and the portal's tool, on a real collection."""

import shutil

import pytest

import arno
from arno.collection.answers import checking
from arno.collection.answers.statements import Statement
from support import portals
from support.answers import streaming_server
from support.answers import word_models as word_models
from support.indexing import index as index
from support.lab import REPOSITORY, unavailable
from support.manual import follow
from support.pdfs import pdf

QUESTION = "Which books did the flood damage?"


@pytest.mark.slow
def test_a_model_gets_only_what_it_is_cleared_for(lab, index, word_models):
    lab.write("docs/scan.pdf", "").write_bytes(pdf([(20, 200, "Preface.")], [(20, 200, "The flood ruined books.")]))
    index()
    answer = arno.ask("c", QUESTION)
    assert answer.answer == "> The flood ruined books. [1]"
    assert answer.citations[0].label == "2"
    assert answer.citations[0].link.startswith("http://127.0.0.1:8400/collections/c@1/document?id=scan.pdf&")
    assert lab.arno("ask", "c", QUESTION).json == {"release": "c@1"} | answer.as_json()
    assert "The nearest passages:\n[1] scan.pdf" in lab.text("ask", "c", "Who won?").out

    with streaming_server("The flood ruined books. Dragons came.") as (server, bodies):
        lab.overlay(f"""
            inference.poet = {{url = "{server["url"]}", model = "poet", clearance = "internal"}}
            inference.outside = {{url = "{server["url"]}", model = "poet", clearance = "public"}}
        """)
        assert "cleared for public" in lab.text("ask", "c", QUESTION, "--server", "outside", expect=2).err
        assert bodies == []
        printed = lab.text("ask", "c", QUESTION, "--server", "poet").out
    assert printed.startswith("The flood ruined books. [1]\n\n*1 statement was withheld")
    assert '[1] scan.pdf, page 2\n    "The flood ruined books."\n    http://' in printed


@pytest.fixture
def real_models(request):
    if not request.config.has_reading_models:
        unavailable("The models could not be downloaded")


@pytest.mark.long
def test_the_guide_works_and_an_agent_gets_a_link_that_opens(lab, real_models):
    shutil.copytree(REPOSITORY / "examples", lab.folder / "examples")
    assert follow(lab, "docs/guides/ask.md")

    base, link = portals.start(lab)
    token = link.partition("token=")[2]
    api = portals.client(base, token)
    question = "Who carried the wet books?"
    _, [answer] = portals.call_tools([("ask", {"name": "library", "q": question})], base, token)
    assert answer == api.get("/api/collections/library/ask", params={"q": question}).json()
    [citation] = answer["citations"]
    assert "volunteers spent months" in citation["quote"]
    assert "volunteers spent months" in api.get(citation["link"]).text
    assert arno.ask("library", question).citations[0].link == citation["link"]
    assert portals.client(base).get("/api/collections/library/ask", params={"q": question}).status_code == 401
    assert api.get("/api/collections/library/ask", params={"q": " "}).status_code == 400

    lab.text("withdraw", "library/flood.txt", "--yes")
    assert "volunteers" not in api.get("/api/collections/library/ask", params={"q": question}).text


@pytest.mark.long
@pytest.mark.parametrize(
    ("statement", "is_supported"),
    [
        ("Galileo saw four moons of Jupiter.", True),
        ("Galileo vide quattro lune.", True),
        ("Galileo vio cuatro lunas.", True),
        ("Galileo saw five moons.", False),
        ("Galileo never moved to Florence.", False),
        ("Galileo fue condenado por la Inquisición.", False),
        ("Galileo inventò il telescopio.", False),
    ],
)
def test_the_checker_tells_what_a_passage_says_in_three_languages(real_models, statement, is_supported):
    text = (REPOSITORY / "examples/texts/telescope.txt").read_text()
    hit = arno.Hit(id="t", score=1, text=text, source="t", metadata={}, page=None, release="c@1")
    assert bool(checking.support_for(Statement(statement), [hit])) == is_supported
