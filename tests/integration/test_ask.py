"""`arno ask`, `arno.ask` and the portal's tool, on a real collection."""

import pytest

import arno
from support.answers import streaming_server
from support.answers import word_models as word_models
from support.indexing import index as index
from support.lab import unavailable
from support.manual import follow
from support.pdfs import pdf

QUESTION = "Which books did the flood damage?"


@pytest.mark.slow
def test_a_model_gets_only_what_it_is_cleared_for(lab, index, word_models):
    lab.write("docs/scan.pdf", "").write_bytes(pdf([(20, 200, "Preface.")], [(20, 200, "The flood ruined books.")]))
    index()
    index("--sensitivity", "restricted", name="secret")
    answer = arno.ask("c", QUESTION)
    assert answer.answer == "> The flood ruined books. [1]"
    assert answer.citations[0].label == "2"
    assert answer.citations[0].link.startswith("http://127.0.0.1:8400/collections/c@1/document?id=scan.pdf&")
    assert lab.arno("ask", "c", QUESTION).json == {"release": "c@1"} | answer.as_json()
    assert "The nearest passages:\n[1] scan.pdf" in lab.text("ask", "c", "Who won?").out

    with streaming_server("The flood ruined books. Dragons came.") as (server, bodies):
        lab.overlay(f'[inference.poet]\nurl = "{server["url"]}"\nmodel = "poet"\nclearance = "internal"\n')
        assert "cleared for internal" in lab.text("ask", "secret", QUESTION, "--server", "poet", expect=2).err
        assert bodies == []
        printed = lab.text("ask", "c", QUESTION, "--server", "poet").out
    assert printed.startswith("The flood ruined books. [1]\n\n*1 statement was withheld")
    assert '[1] scan.pdf, page 2\n    "The flood ruined books."\n    http://' in printed


@pytest.mark.long
def test_the_manual_and_an_agent_ask_with_the_real_models(lab, request):
    if not request.config.has_real_model:
        unavailable("The models could not be downloaded")
    lab.write("library/flood.txt", "")
    assert follow(lab, "docs/guides/ask.md")
