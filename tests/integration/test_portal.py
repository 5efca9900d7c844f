"""The portal on a desk: a reader in a browser, an agent, and links that outlast their versions."""

import hashlib
import os
import sys
import threading
from collections import Counter
from unittest.mock import Mock
from urllib.parse import urlsplit

import pytest

import arno
from arno.catalog.withdrawal.orders import Order
from arno.namespace.audit import Unrecorded
from arno.portal import call_pages, links, pages, tools
from arno.portal.readers import PortalReader
from arno.portal.visits import Service, Visit
from arno.site.portal_settings import OWNER
from support import browser, portals
from support.indexing import index as index
from support.lab import until
from support.pages import Page
from support.pdfs import pdf

HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture
def library(lab, index):
    lab.write("docs/long.txt", " ".join(f"Il vampiro dorme nella cripta numero {n}." for n in range(23)))
    lab.write("docs/a&b #1.html", f"<p>La notte dei vampiri. &lt;{HOSTILE[1:]}</p><script>alert(2)</script>")
    lab.write("docs/scan.pdf", "").write_bytes(pdf([(20, 200, "prima")], [(20, 200, "una meridiana")]))
    for name in ("stays", "edited", "removed", "withdrawn"):
        lab.write(f"docs/{name}.txt", f"parola{name}")
    rows = ["long.txt,La cripta,Prima,1860", f"a&b #1.html,{HOSTILE},Seconda,1890", "scan.pdf,Orologi,Prima,1920"]
    lab.write("sheet.csv", "\n".join(["file,title,author,year", *rows]))
    index("--metadata", "sheet.csv", "--language", "it", "--keep", 0, "--exclude", "embargo.txt")
    lab.write("docs/embargo.txt", "not for readers")
    base, link = portals.start(lab)
    return base, link, portals.client(base, link.partition("token=")[2])


@pytest.mark.slow
def test_a_reader_searches_filters_cites_and_traces_and_an_agent_does_too(lab, library):
    base, link, api = library
    with browser.page(permissions=["clipboard-read", "clipboard-write"]) as page:
        hosts = set()
        dialogs = []
        page.on("request", lambda request: hosts.add(urlsplit(request.url).netloc))
        page.on("dialog", dialogs.append)

        # The reader gets in by the link, and searches from the keyboard.
        assert page.goto(base).status == 401
        page.goto(link)
        assert "token" not in page.url
        page.get_by_role("link", name="c", exact=True).click()
        page.wait_for_load_state()
        page.keyboard.press("/")
        page.keyboard.type("vampir*")
        with page.expect_navigation():
            page.keyboard.press("Enter")

        def titles():
            page.wait_for_load_state()
            return sorted(page.locator(".hits h2").all_inner_texts())

        assert titles() == [HOSTILE, "La cripta"]
        assert set(page.locator("mark").all_inner_texts()) == {"vampiro", "vampiri"}

        # Filters narrow the hits, and a document's passages come in pages.
        page.get_by_label("From the year").fill("1880")
        with page.expect_navigation():
            page.get_by_role("button", name="Apply").click()
        assert titles() == [HOSTILE]
        page.get_by_role("link", name="1880").click()
        page.get_by_role("link", name="Prima").click()
        assert titles() == ["La cripta"]
        page.get_by_role("link", name="Every passage in this document").click()
        total = arno.search("c", "vampir*", operators=True, passages=True, where={"id": "long.txt"}).total
        page.get_by_role("link", name="Next").click()
        assert page.get_by_role("status").inner_text() == f"11\u201320 of {total} passages"

        # A document's page shows the scan and gives a citation.
        page.goto(f"{base}/collections/c?q=meridiana")
        page.get_by_role("link", name="Orologi").click()
        page.wait_for_function("() => document.querySelector('figure img')?.naturalWidth > 0")
        page.get_by_role("button", name="Copy").nth(1).click()
        page.get_by_text("Copied").wait_for()
        citation = page.evaluate("() => navigator.clipboard.readText()")
        assert citation.startswith(f"Prima. Orologi (1920), p. 2. c@1. {base}/collections/c@1/document?")
        assert "pages = {2}" in page.locator(".bibtex").inner_text()

        # Its provenance leads to the run, the release and the report.
        page.get_by_text("Where does this come from?").click()
        run = lab.workspace.index.run("last").id
        facts = page.locator("#provenance").inner_text()
        digest = hashlib.sha256((lab.folder / "docs/scan.pdf").read_bytes()).hexdigest()
        for words in (digest, "As PDF", "tiny", run, "Verified"):
            assert words in facts
        page.get_by_role("link", name=run).click()
        assert "update" in page.locator("table").inner_text()
        page.get_by_role("link", name="c@1").click()
        page.get_by_role("link", name="Open its report").click()
        page.get_by_role("heading", name="c@1").first.wait_for()

        # The pages fit a phone, and keep the chosen language even in a refusal.
        page.set_viewport_size({"width": 340, "height": 700})
        for address in (
            "/?lang=it",
            "/collections/c?q=notte",
            citation.split()[-1].removeprefix(base),
            "/runs",
            "/releases",
        ):
            assert page.goto(base + address).status == 200
            assert page.evaluate("() => [document.documentElement.lang, document.body.scrollWidth]") == ["it", 340]
        assert page.goto(f'{base}/collections/c?q="open').status == 400
        assert "Non è possibile fare questa ricerca" in page.get_by_role("alert").inner_text()
        assert "refused" in {each["outcome"] for each in portals.records(lab.home / "namespace/internal/default")}

        # No page asked another host for anything, or opened a dialog.
        assert hosts == {urlsplit(base).netloc}
        assert dialogs == []

    # The API gives the same hits as the command, and records what it gave.
    asked = {"q": "vampiri", "k": 2, "where": "year=..1900"}
    found = api.get("/api/collections/c@1/search", params=asked, headers={"X-Arno-Conversation": "chat-1"}).json()
    by_command = lab.arno("search", "c", "vampiri", "-k", 2, "--where", "year=..1900").json["hits"]
    assert [{name: hit[name] for name in by_command[0]} for hit in found["hits"]] == by_command
    record = portals.records(lab.home / "namespace/internal/default")[-1]
    assert [record[name] for name in ("conversation", "tool", "what", "query")] == [
        "chat-1",
        "search",
        "c@1",
        "vampiri",
    ]
    passages = [hashlib.sha256(hit["text"].encode()).hexdigest() for hit in by_command]
    files = [hashlib.sha256((lab.folder / "docs" / hit["source"]).read_bytes()).hexdigest() for hit in by_command]
    assert record["digests"] == passages + files

    # Wrong requests and wrong tokens are refused.
    for wrong in (
        {"k": 201},
        {"k": "many"},
        {"q": "x" * 2001},
        {"where": "yaer=1"},
        {"mode": "magic"},
        {"q": "", "where": ""},
        {"limit": 1},
        {"where": "year=1800-1900"},
    ):
        refusal = api.get("/api/collections/c/search", params=asked | wrong)
        assert refusal.status_code == 400, wrong
        assert list(refusal.json()) == ["error"], wrong
    assert api.post("/api/runs", json={"deployment": "x" * 300_000}).status_code == 413
    assert {api.get(f"/api/collections/{name}/search?q=a").status_code for name in ("d", "c@9", "c@x", "%2e%2e")} == {
        404
    }
    assert portals.client(base, "wrong").get("/api/collections").status_code == 401
    assert portals.client(base).post("/mcp", json={}).status_code == 401

    # The metrics count the searches.
    assert 'tool="search"' in portals.client(base).get("/metrics").text

    # An original comes as a download, and only if it is in the collection.
    original = api.get("/collections/c/original", params={"source": "a&b #1.html"})
    assert original.content == (lab.folder / "docs/a&b #1.html").read_bytes()
    assert original.headers["Content-Type"] == "application/octet-stream"
    assert original.headers["Content-Disposition"][:10] == "attachment"
    assert {
        api.get("/collections/c/original", params={"source": path}).status_code
        for path in ("embargo.txt", "../sheet.csv")
    } == {404}

    # An agent has each operation of the API as a tool, over HTTP and over stdio.
    calls = [
        ("search", {"name": "c", "q": "meridiana", "k": 1}),
        ("read_document", {"name": "c", "id": "long.txt", "first": 1, "count": 2}),
        ("query_calls", {"where": ["rows > 0"], "step": "embed"}),
        ("get_lineage", {"of": "c"}),
        ("place", {"memory": "1GB"}),
        ("get_run", {"run": run}),
        ("start_run", {"deployment": "index/default"}),
        ("search", {"name": "c", "q": "notte", "filter": "year=1860"}),
    ]
    operations = [
        each["operationId"] for path in api.get("/openapi.json").json()["paths"].values() for each in path.values()
    ]
    for way in ({"base": base, "token": link.partition("token=")[2]}, {}):
        names, (hits, document, table, lineage, placed, followed, started, made_up) = portals.call_tools(calls, **way)
        assert sorted(names) == sorted(operations)
        assert hits["hits"][0]["label"] == "2"
        assert hits["hits"][0]["url"].startswith(base)
        assert [passage["passage"] for passage in document["passages"]] == [1, 2]
        assert table["total"] == 1
        assert placed["target"] == "local"
        assert followed["state"] == "done"
        assert {"update", "c@1"} <= {node["name"] for node in lineage["nodes"]}
        assert "does not let you start" in started
        assert "has no parameter filter" in made_up
    assert Counter(each["route"] for each in portals.records(lab.home / "namespace/internal/default"))["mcp"] == 16


@pytest.mark.slow
def test_links_outlast_their_versions_and_readers_meet_no_error_meanwhile(lab, library, monkeypatch):
    base, _, api = library

    def search(word):
        return api.get("/api/collections/c/search", params={"q": word, "mode": "keyword"})

    names = ("stays", "edited", "removed", "withdrawn")
    urls = {name: search(f"parola{name}").json()["hits"][0]["url"] for name in names}
    statuses = Counter()
    over = threading.Event()

    def read():
        while not over.wait(0.2):
            statuses[search("vampiri").status_code] += 1

    # While a reader keeps searching, a second version is published.
    (reader := threading.Thread(target=read, daemon=True)).start()
    lab.write("docs/edited.txt", "altro")
    os.remove("docs/removed.txt")
    os.rename("docs/stays.txt", "docs/moved.txt")
    assert api.get("/collections/c/original?source=edited.txt").status_code == 410
    run = lab.arno("run", "index", "--name", "c").json["id"]
    said = Page.of_last_run(lab).logs("Open the run in the portal")[-1]
    assert f"{base}/reports/c/2" in said
    assert f"{base}/runs/{run}" in said
    until(lambda: search("altro").json()["release"] == "c@2", 10)

    # The old links still show their documents, except the removed one.
    assert [f"parola{name}" in api.get(urls[name]).text for name in names] == [True, True, False, True]
    assert "no longer in the collection" in api.get(urls["removed"]).text
    assert "The newest version is c@2" in api.get(urls["stays"]).text

    # Once the old version is collected, its links lead to the new one or say what happened.
    lab.arno("gc", "--delete", "--keep-days", 0, "--grace-hours", 0)
    assert "/collections/c@2/document?id=moved.txt" in api.get(urls["stays"]).headers["Location"]
    assert "This document has changed" in api.get(urls["edited"]).text
    assert "no longer in the collection" in api.get(urls["removed"]).text

    # A withdrawn document is hidden as soon as the order is given.
    seen = []
    give = Order.give

    def give_and_look(order, *arguments):
        give(order, *arguments)
        seen.extend([search("parolawithdrawn").json()["hits"], len(search("parolastays").json()["hits"])])
        seen.extend(
            api.get(address).status_code for address in ("/collections/c/original?source=withdrawn.txt", "/reports/c/2")
        )

    monkeypatch.setattr(Order, "give", give_and_look)
    lab.text("withdraw", "docs/withdrawn.txt", "--yes")
    assert seen == [[], 1, 404, 410]
    gone = api.get(urls["withdrawn"])
    assert gone.status_code == 410
    assert "This was withdrawn" in gone.text
    assert "parola" not in gone.text
    assert "parolastays" in api.get(urls["stays"], follow_redirects=True).text
    assert api.get("/api/collections/c@2/search?q=parolawithdrawn").status_code == 410

    # The reader met no error in all that time.
    over.set()
    reader.join()
    assert list(statuses) == [200]


def test_an_earlier_version_shows_no_document_that_was_excluded_or_removed(lab, index):
    for name in ("stays", "excluded"):
        lab.write(f"docs/{name}.txt", f"parola {name}")
    lab.write("docs/rows.csv", "text\nparola first\nparola deleted\nparola last\n")
    index("--language", "none")
    lab.write("docs/rows.csv", "text\nparola first\nparola last\n")
    index("--language", "none", "--exclude", "excluded.txt")
    base, link = portals.start(lab)
    api = portals.client(base, link.partition("token=")[2])

    for query in ("q=parola&mode=keyword", "q=excluded&mode=vector", "q=deleted", "facet=source"):
        found = api.get(f"/api/collections/c@1/search?{query}").json()
        assert {hit["text"] for hit in found["hits"]} == {"parola stays", "parola first"}
        assert "excluded.txt" not in found["facets"].get("source", ())
    assert api.get("/api/collections/c@1/document?id=excluded.txt").status_code == 404
    assert api.get("/collections/c@1/original?source=excluded.txt").status_code == 404
    assert api.get("/collections/c@1/original?source=stays.txt").text == "parola stays"
    last_row = links.digest_of("parola last")[:16]
    moved = api.get(f"/collections/c@1/document?id=rows.csv:4&source=rows.csv&text={last_row}")
    assert "/c@2/document?id=rows.csv%3A3" in moved.headers["Location"]
    assert "With your words: 1 document." in api.get("/collections/c?q=stays").text

    # Signing out also ends a session whose cookie was copied.
    browser = portals.client(base)
    browser.get(link)
    copied = portals.client(base, Cookie="; ".join(map("=".join, browser.cookies.items())))
    assert copied.get("/api/collections").status_code == 200
    browser.post("/sign-out")
    assert copied.get("/api/collections").status_code == 401


@pytest.mark.slow
def test_no_route_or_tool_gives_an_excluded_document_and_members_still_get_the_version_whole(lab, index):
    lab.write("docs/stays.txt", "parola stays")
    lab.write("docs/scan.pdf", "").write_bytes(pdf([(20, 200, "parola embargoed")]))
    run = index("--language", "none").json["id"]
    index("--language", "none", "--exclude", "scan.pdf")
    base, link = portals.start(lab)
    token = link.partition("token=")[2]
    api = portals.client(base, token)

    # No route gives the excluded document.
    searches = ("q=parola", "q=parola&mode=vector", "q=embarg*&operators=true&passages=true", "where=source=scan.pdf")
    asked = {
        "/api/collections/{name}/search": searches,
        "/api/collections/{name}/ask": ("q=parola",),
        "/collections/{name}": (*searches, "document=scan.pdf"),
        "/api/collections/{name}/document": ("id=scan.pdf",),
        "/collections/{name}/document": ("id=scan.pdf", "id=scan.pdf&text=0"),
        "/collections/{name}/read": ("id=scan.pdf", "id=scan.pdf&page=1", "id=scan.pdf&file=0"),
        "/collections/{name}/hits.{suffix}": searches,
        "/collections/{name}/original": ("source=scan.pdf",),
        "/collections/{name}/page": ("source=scan.pdf&page=1",),
        "/releases/{name}/files": ("", "path=collection/documents.parquet", "path=index"),
        "/releases/{name}/download": ("", "path=collection/documents.parquet", "path=index"),
        "/releases/{name}/labels": ("part=index",),
        "/releases/{name}/labels.{suffix}": ("part=index",),
        "/runs/{run}/calls/{call}/download": ("path=",),
        "/runs/{run}/calls/{call}/log": ("attempt=1",),  # The step printed nothing.
    }
    paths = {route.split()[1] for route in tools.TOOLS if route.startswith("GET")}
    paths |= {route.path for route in pages.routes(None).routes}
    assert paths >= asked.keys()
    reading = next(call for call in lab.workspace.index.calls(run) if call.name == "extract")
    fields = {
        "version": 1,
        "suffix": "csv",
        "run": run,
        "of": "c@1",
        "call": call_pages.path_of(reading).split("/")[-1],
    }
    for path in paths:
        address = path.format(name="c" if "{version}" in path else "c@1", **fields)
        for query in asked.get(path, [""]):
            answer = api.get(f"{address}?{query}", follow_redirects=True)
            assert b"embargoed" not in answer.content, answer.url
            is_refused = query.startswith(("id=", "source=", "path=", "part=", "attempt="))
            assert answer.status_code in ((404, 410) if is_refused else (200,)), answer.url

    # No tool gives it either.
    calls = [("search", {"name": "c@1", "q": "parola"}), ("read_document", {"name": "c@1", "id": "scan.pdf"})]
    _, (found, document) = portals.call_tools(calls, base, token)
    assert [hit["id"] for hit in found["hits"]] == ["stays.txt"]
    assert "has no such document" in document

    # A member of the project still finds it in the earlier version.
    assert [hit.id for hit in arno.search("c@1", "embargoed", mode="keyword")] == ["scan.pdf"]
    assert "embargoed" in lab.text("search", "c@1", "embargoed").out
    assert arno.search("c", "embargoed", mode="keyword") == []


def test_a_restricted_read_that_cannot_be_recorded_is_not_served(lab, monkeypatch):
    service = Service(arno.Site.load())
    monkeypatch.setattr(service.workspace.trail, "record", Mock(side_effect=PermissionError(13, "Permission denied")))
    owner = PortalReader.known("owner", [OWNER])
    with Visit(service, owner, "api").recorded("search"):
        pass
    with pytest.raises(Unrecorded), Visit(service, owner, "api", level="restricted").recorded("search"):
        pass


PAUSING_FLOW = """
import os, time
import arno

@arno.step
def count(ctx, files):
    return len(files.files())

def pause(name):
    open(f"{name}.reached", "w").close()
    while not os.path.exists(name):
        time.sleep(0.1)

@arno.flow
def study(path: str):
    pause("before")
    count(arno.source(path, "restricted"))
    pause("after")

if __name__ == "__main__":
    study("patients/PLANTED.txt")
"""


def test_a_run_that_has_not_ended_shows_nothing_that_may_be_restricted(lab):
    lab.write("patients/PLANTED.txt", "a history")
    lab.write("study.py", PAUSING_FLOW)
    driver = lab.spawn(sys.executable, "study.py")
    base, link = portals.start(lab)
    api = portals.client(base, link.partition("token=")[2])
    until(lambda: os.path.exists("before.reached"))
    [run] = [each["id"] for each in api.get("/api/runs").json()["runs"]]
    ways = (f"/runs/{run}", f"/api/runs/{run}", f"/api/lineage/{run}", "/runs", "/api/calls")
    assert api.get(f"/api/runs/{run}").json()["state"] == "running"
    assert not [way for way in ways if "PLANTED" in api.get(way).text]

    lab.write("before", "")
    until(lambda: api.get(f"/api/runs/{run}").status_code == 404)
    driver.process.kill()
    driver.process.wait()
    lab.text("cancel", run)
    assert api.get("/api/runs").json()["runs"] == []
    assert not [way for way in ways if "PLANTED" in api.get(way).text]
