"""The manual's commands and code, run in the order that a reader meets them."""

import re
import shlex
import shutil
import tomllib

import pytest

import arno
import arno.flows
from arno.cli import parser
from arno.engine.prefect import schedules
from arno.tasks import models as pinning
from support.corpora import write_beir
from support.lab import PRELUDE, REPOSITORY

PAGES = sorted(REPOSITORY.glob("docs/*.md"))


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (REPOSITORY / page).read_text())


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("arno ")]


def test_the_readmes_flow_and_commands_work(lab):
    lab.write("survey.py", blocks("README.md", "python")[0])
    lab.write("texts/a.txt", "river bank river")
    answers = [
        lab.arno(*words)
        for words in commands("README.md")
        if words[1:2] not in (["research"], ["index"]) and words[0] not in ("search", "serve")
    ]
    assert [answer.result for answer in answers[:3]] == [{"n": 2}, {"n": 1}, {"n": 1}]
    assert answers[-1].step("count")["verdict"] == "identical"


def test_the_pages_commands_and_searches_work(lab, tiny_model, monkeypatch, capsys):
    monkeypatch.setattr(pinning, "download", lambda name: tiny_model)
    shutil.copytree(REPOSITORY / "infra/sites", "infra/sites")
    write_beir(lab.folder / "papers", 40)
    lab.write("library/floods.csv", "text,year\nthe flood of the Arno,1966\nthe drought,2003\n")

    def follow(page):
        answers = [lab.arno(*words, expect=None) for words in commands(f"docs/{page}.md")]
        # A rerun with another seed is meant to differ.
        assert all(answer.status == 0 or answer.json.get("divergence") for answer in answers), [a.err for a in answers]
        for code in blocks(f"docs/{page}.md", "python"):
            exec(code, {"arno": arno})
        return answers

    assert follow("indexing")[-1].json["hits"][0]["id"] == "floods.csv:2"
    assert "floods.csv:2" in capsys.readouterr().out
    follow("research")
    lab.arno("run", "research", "--source", "papers", "--name", "papers", "--epochs", 0)
    for page in ("report", "placement", "lineage"):
        follow(page)
    assert "<svg" in (lab.folder / "a.html").read_text()


@pytest.mark.parametrize("page", [page.name for page in PAGES])
def test_every_other_example_is_well_formed(page, home, tmp_path):
    """Those that need a cluster, an approver or a browser are run in their own tests, with that test's names."""
    for words in commands(f"docs/{page}"):
        assert parser.parse(words).command
    for code in blocks(f"docs/{page}", "python"):
        compile(PRELUDE + code, page, "exec")
    for text in blocks(f"docs/{page}", "toml"):
        (file := tmp_path / "example.toml").write_text(text)
        if "collections" in tomllib.loads(text):
            assert schedules.load(file, arno.flows.index.fn)
        else:
            home.mkdir(exist_ok=True)
            shutil.copy(file, home / "site.toml")
            assert arno.Site.load(REPOSITORY / "infra/sites/campus.toml")


def test_links_between_pages_lead_somewhere():
    for page in [REPOSITORY / "README.md", *PAGES]:
        for file, heading in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            titles = re.findall(r"(?m)^#+ (.*)", (page.parent / file if file else page).read_text(errors="replace"))
            assert not heading or heading in [
                re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles
            ], (page, heading)
