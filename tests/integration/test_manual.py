"""The manual's commands and code, run in the order that a reader meets them."""

import ast
import re
import shlex
import shutil
import tomllib

import pytest

import arno
import arno.flows
from arno.cli import parser
from arno.engine.prefect import schedules
from arno.models import hub
from infra.manual import pages as reference
from support.corpora import write_beir
from support.lab import PRELUDE, REPOSITORY, SOURCE_FOLDERS, unavailable
from support.manual import blocks, follow

PAGES = ["README.md", *sorted(str(page.relative_to(REPOSITORY)) for page in REPOSITORY.glob("docs/**/*.md"))]
WITH_A_MODEL = ["docs/tutorial.md", *(f"docs/guides/{name}.md" for name in ("indexing", "search", "ask", "research"))]


@pytest.fixture
def clone(lab):
    for folder in ("examples", "infra/sites"):
        shutil.copytree(REPOSITORY / folder, lab.folder / folder)
    return lab


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "console") and page not in WITH_A_MODEL])
def test_a_page_prints_what_it_shows(clone, page):
    assert follow(clone, page)


@pytest.mark.slow
def test_the_tutorial_prints_what_it_shows(clone, request):
    if not request.config.has_real_model:
        unavailable("The model could not be downloaded")
    assert follow(clone, "docs/tutorial.md")


@pytest.mark.slow
def test_the_librarians_guides_work(clone, tiny_model, monkeypatch, capsys):
    monkeypatch.setattr(hub, "download", lambda name: tiny_model)
    follow(clone, "docs/guides/indexing.md")
    assert "flood-1844" in follow(clone, "docs/guides/search.md", compare=False)[-1]
    assert "flood-1333" in capsys.readouterr().out


@pytest.mark.slow
def test_the_research_guide_works(clone, tiny_model, monkeypatch):
    monkeypatch.setattr(hub, "download", lambda name: tiny_model)
    write_beir(clone.folder / "papers", 40)
    assert "Release tuned@1 holds the" in follow(clone, "docs/guides/research.md")[-1]


@pytest.mark.parametrize("page", PAGES)
def test_every_other_example_is_well_formed(page, home, tmp_path):
    """Those that need a cluster, an approver or a browser are run in their own tests, with that test's names."""
    for line in (line for _, block in blocks(page, "sh") for line in block.splitlines() if line.startswith("arno ")):
        assert parser.parse(shlex.split(line.partition(" | ")[0], comments=True)[1:]).command
    for _, code in blocks(page, "python"):
        compile(PRELUDE + code, page, "exec")
    for _, text in blocks(page, "toml"):
        (file := tmp_path / "example.toml").write_text(text)
        if "collections" in tomllib.loads(text):
            assert schedules.load(file, arno.flows.index.fn)
        else:
            home.mkdir(exist_ok=True)
            shutil.copy(file, home / "site.toml")
            assert arno.Site.load(REPOSITORY / "infra/sites/campus.toml")


def test_links_between_pages_lead_somewhere():
    for page in (REPOSITORY / name for name in [*PAGES, "CONTRIBUTING.md", "infra/slurm/README.md"]):
        for file, heading in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            titles = re.findall(r"(?m)^#+ (.*)", (page.parent / file if file else page).read_text(errors="replace"))
            anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert not heading or heading in anchors, (page, heading)


def test_the_reference_is_what_the_code_gives():
    stale = [name for name, text in reference.pages().items() if (reference.FOLDER / name).read_text() != text]
    assert not stale, "Run: make reference"


def test_each_message_in_troubleshooting_is_one_that_arno_gives():
    trees = (ast.parse(file.read_text()) for folder in SOURCE_FOLDERS for file in (REPOSITORY / folder).rglob("*.py"))
    texts = "\n".join(str(node.value) for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    quoted = re.findall(r"(?m)^\| `(.+?)` \|", (REPOSITORY / "docs/guides/troubleshooting.md").read_text())
    assert len(quoted) > 20
    assert [message for message in quoted if message not in texts] == []
