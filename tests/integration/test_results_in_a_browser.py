"""Someone with only a browser gets a run's results from the portal: logs, curves, files and labels."""

import csv
import io
import os
import re
import zipfile
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import httpx
import openpyxl
import pytest

import arno
from support import browser, portals
from support.chats import chat_server
from support.indexing import index as index
from support.lab import until
from support.pdfs import pdf

HOSTILE = "<img src=x onerror=alert(1)>"
TRAINING = """
    import json, math, sys
    from PIL import Image, ImageDraw

    rate = float(sys.argv[1])
    losses = []
    with open("metrics.jsonl", "w") as metrics:
        for step in range(1, 6):
            losses.append(math.exp(-20 * rate * step) + rate)
            print(json.dumps({"step": step, "val_loss": losses[-1]}), file=metrics, flush=True)
            print(f"step {step} <img src=x onerror=alert(1)>")
            if rate > 0.5 and step == 3:
                open("half.txt", "w").write("half")
                raise FloatingPointError("the loss blew up")
    figure = Image.new("RGB", (400, 240), "white")
    ImageDraw.Draw(figure).line([(80 * n + 40, 220 - 200 * loss) for n, loss in enumerate(losses)], "navy", 3)
    figure.save("curve.png")
"""


def owner_of(lab):
    """Start a portal, and return the link that lets its owner in, with a client that has the owner's token."""
    base, link = portals.start(lab)
    return link, portals.client(base, link.partition("token=")[2])


def call_links(api, run):
    """Return the address of each call's page in a run's table, by the call's label."""
    found = re.findall(r'<td><a href="(/runs/\w+/calls/[\w-]+)">(.*?)</a>', api.get(f"/runs/{run}").text)
    return {label: address for address, label in found}


def downloaded(page, link):
    """Click a link, and return the name and the bytes of the file that the browser saves."""
    with page.expect_download() as saving:
        link.click()
    return saving.value.suggested_filename, Path(saving.value.path()).read_bytes()


def shoot(page, name):
    if os.environ.get("SHOTS"):
        page.wait_for_load_state()
        page.screenshot(path=f"{os.environ['SHOTS']}/{name}.png", full_page=True)


def test_a_group_leader_learns_why_a_point_failed_and_which_did_best_and_downloads_its_figure(lab):
    lab.write("train.py", TRAINING)
    sweep = ("--grid", "lr=0.001,0.05,0.9", "--metrics", "metrics.jsonl", "--note", "wider rates")
    lab.text("exec", *sweep, "--", "python", "train.py", "{lr}", expect=1)
    run = lab.workspace.index.run("last")
    link, api = owner_of(lab)
    with browser.page(timezone_id="Asia/Tokyo", locale="en-GB") as page:
        complaints = []
        page.on("dialog", complaints.append)
        page.on("pageerror", complaints.append)
        page.on("console", lambda message: message.type == "error" and complaints.append(message.text))

        # The list of runs names the script, the note and the calls, in the reader's own time.
        page.goto(link)
        page.get_by_role("link", name="Runs").click()
        page.get_by_label("Script, collection or note").fill("WIDER")
        with page.expect_navigation():
            page.get_by_role("button", name="Apply").click()
        cells = page.locator("tbody td").all_inner_texts()
        assert cells[1:5] == ["exec train.py", "wider rates", "failed", "3"]
        assert f"{datetime.fromtimestamp(run.started, ZoneInfo('Asia/Tokyo')).hour}:" in cells[5]
        assert "GMT+9" in cells[5]
        shoot(page, "runs")

        # The run's page leads to the point that failed, whose page has its traceback, log, curve and files.
        page.get_by_role("link", name=run.id).click()
        shoot(page, "run")
        page.locator(".failures").get_by_role("link", name="lr=0.9").click()
        traceback = page.locator(".traceback").inner_text()
        assert traceback.startswith("Traceback")
        assert "train.py" in traceback
        assert traceback.endswith("FloatingPointError: the loss blew up")
        assert f"step 1 {HOSTILE}" in page.locator(".log").inner_text()
        assert page.get_by_role("img", name="val_loss by step").is_visible()
        assert page.get_by_text("from an attempt that gave no result").is_visible()
        assert downloaded(page, page.get_by_role("link", name="Download half.txt")) == ("half.txt", b"half")
        assert b"step 3" in downloaded(page, page.get_by_role("link", name="Download the log"))[1]
        shoot(page, "failed")

        # A condition on a column that is shown finds its rows, and the page names the best point.
        page.go_back()
        page.get_by_label("A condition").fill("step = 5")
        with page.expect_navigation():
            page.get_by_role("button", name="Apply").click()
        assert page.get_by_role("status").inner_text() == "2 of 3 calls"
        assert "The lowest val_loss among 2 calls" in page.locator(".finding").inner_text()
        page.locator(".finding").get_by_role("link", name="lr=0.05").click()
        page.wait_for_function("() => document.querySelector('.gallery img')?.naturalWidth === 400")
        shoot(page, "best")
        name, figure = downloaded(page, page.get_by_role("link", name="Download curve.png"))
        assert name == "curve.png"
        lab.text("get", run.id, page.get_by_role("heading", level=1).inner_text(), "--to", "best")
        assert figure == Path("best/curve.png").read_bytes()

        # The run's report opens with the finding, and shows the best point's figure first.
        page.go_back()
        page.get_by_role("link", name="Open its report").click()
        assert re.match(r"Among 2 calls, \S+lr=0.05\] has the lowest val_loss, 0.0567", page.inner_text(".finding"))
        assert "1 call failed" in page.inner_text(".finding")
        assert "lr=0.05" in page.locator(".pictures figcaption").first.inner_text()
        assert page.locator(".pictures img").first.bounding_box()["width"] > 300
        shoot(page, "report")
        assert complaints == []

    assert api.get("/api/runs?q=narrower").json()["runs"] == []
    assert api.get(f"/api/runs/{run.prefect_id}").json()["id"] == run.id
    table = api.get(f"/runs/{run.id}/calls.csv?where=state%3Dfailed").text
    assert [row["lr"] for row in csv.DictReader(io.StringIO(table))] == ["0.9"]


@pytest.mark.slow
def test_a_calls_page_follows_it_until_it_ends(lab):
    lab.code("""
        @step
        def fit(ctx, folder):
            for gate in ("first", "gate"):
                print("waiting for", gate, flush=True)
                while not os.path.exists(f"{folder}/{gate}"): time.sleep(0.1)
            (ctx.out / "model.txt").write_text("weights")
            return {"test": {"auc": 0.75}}
        @flow
        def main(): fit(os.getcwd())
    """)
    driver = lab.start()
    link, api = owner_of(lab)
    until(lambda: "waiting for first" in driver.err)
    run = lab.workspace.index.run("last").id
    with browser.page() as page:
        page.goto(link)
        page.goto(str(api.base_url.join(call_links(api, run)["fit"])))
        page.get_by_text("This page follows it.").wait_for()
        assert page.locator(".log").inner_text() == "waiting for first"
        lab.write("first", "")
        page.get_by_text("waiting for gate").wait_for()
        lab.write("gate", "")
        page.get_by_role("link", name="model.txt", exact=True).wait_for()
        assert page.locator(".heading .state").inner_text() == "done"
    driver.wait()

    # A nested result is a column, and a page that has not changed is neither sent nor recorded again.
    shown = api.get(f"/runs/{run}?where=test.auc>0.7")
    assert ">test.auc</a>" in shown.text
    assert "<td>0.75</td>" in shown.text
    zone = lab.home / "namespace/internal/default"
    recorded = len(portals.records(zone))
    assert api.get(shown.url, headers={"X-Arno-Seen": shown.headers["X-Arno-Stamp"]}).status_code == 204
    assert len(portals.records(zone)) == recorded


def test_files_are_previewed_and_downloaded_by_those_who_may_read_them(lab):
    lab.write("paper.pdf", "").write_bytes(pdf([(20, 200, "a figure")]))
    lab.code(f"""
        @step
        def make(ctx, paper):
            import pyarrow as pa, pyarrow.parquet as pq
            print("PRINTED")
            (ctx.out / "deep").mkdir()
            (ctx.out / "deep/a b&c #é.html").write_text("{HOSTILE}")
            (ctx.out / "rows.csv").write_text("name,n\\n" + "x,1\\n" * 60)
            (ctx.out / "empty").touch()
            (ctx.out / "weights.bin").write_bytes(bytes(range(256)) * 40_000)
            (ctx.out / "paper.pdf").write_bytes(ctx.path(paper).read_bytes())
            pq.write_table(pa.table({{"word": ["parola"]}}), ctx.out / "words.parquet")
        @flow
        def main(): publish("study", {{"out": make(source("paper.pdf")), "paper": source("paper.pdf")}})
    """)
    run = lab.run().json["id"]
    groups = ("readers", "watchers", "leaders")
    tokens = "\n".join(f'tokens.{name} = {{variable = "{name.upper()}", groups = ["{name}"]}}' for name in groups)
    lab.overlay(f'[portal]\nreaders.study = ["readers"]\nruns = ["watchers"]\nresults = ["leaders"]\n{tokens}')
    base, _ = portals.start(lab, **{name.upper(): f"{name}-secret" for name in groups})
    reader, watcher, leader = (portals.client(base, f"{name}-secret") for name in groups)

    def preview(path):
        return reader.get("/releases/study/files", params={"path": path}).text

    def download(path, **more):
        return reader.get("/releases/study/download", params={"path": path} | more)

    # Each kind of file has its preview, and a page among the files stays text.
    assert "Download all as ZIP" in reader.get("/releases/study").text
    assert "weights.bin" in preview("out")
    assert "&lt;img src=x" in preview("out/deep/a b&c #é.html")
    assert preview("out/rows.csv").count("<td>x</td>") == 50
    assert "only the start" in preview("out/rows.csv")
    assert "<td>parola</td>" in preview("out/words.parquet")
    assert "has no preview" in preview("out/weights.bin")
    assert download("out/paper.pdf", drawn=1).content.startswith(b"\xff\xd8")
    saved = download("out/deep/a b&c #é.html")
    assert saved.headers["Content-Type"] == "application/octet-stream"
    assert saved.headers["Content-Disposition"] == "attachment; filename*=UTF-8''a%20b%26c%20%23%C3%A9.html"
    assert download("out/empty").content == b""
    assert {download(path).status_code for path in ("out/absent", "../study", "out/../../record.json")} == {404}

    # The ZIP file has just what `arno get` copies.
    lab.text("get", "study", "--to", "copy")
    copied = {str(file.relative_to("copy")): file.read_bytes() for file in Path("copy").rglob("*") if file.is_file()}
    with zipfile.ZipFile(io.BytesIO(download("").content)) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == copied
    last = portals.records(lab.home / "namespace/internal/default")[-1]
    assert (last["action"], last["what"], last["user"]) == ("get", "study@1", "token:readers")

    # A release's files take its line in `readers`, and a call's log and files take `results`.
    call = call_links(watcher, run)["make"]
    assert {who.get("/releases/study/download").status_code for who in (watcher, leader)} == {404}
    assert reader.get(call).status_code == 403
    assert "PRINTED" not in watcher.get(call).text
    assert "weights.bin" not in watcher.get(call).text
    assert "PRINTED" in leader.get(call).text
    for way in ("/log", "/files?path=rows.csv", "/download", "/download?path=rows.csv"):
        assert [who.get(call + way).status_code for who in (watcher, leader)] == [403, 200], way
    assert [who.get(f"/runs/{run}/report").status_code for who in (watcher, leader)] == [403, 404]

    # A file that was altered in the storage is not delivered.
    folder = arno.release("study")["out"].path()
    for name in ("rows.csv", "weights.bin"):
        (folder / name).chmod(0o644)
        (folder / name).write_bytes(b"!" + (folder / name).read_bytes()[1:])
    assert download("out/rows.csv").status_code == 503
    with pytest.raises(httpx.RemoteProtocolError):
        download("")


@pytest.mark.slow
def test_an_annotation_is_a_table_with_filters_that_downloads_and_omits_what_left_its_collection(lab, index):
    texts = {"007": "=SUM(1) river", "b": f"{HOSTILE} bread", "c": "river bank", "gone": "river EXCLUDED"}
    lab.write("docs/rows.csv", "id,text\n" + "".join(f"{name},{text}\n" for name, text in texts.items()))
    index("--language", "none", "--id-column", "id")
    with ExitStack() as stack:
        url, _ = stack.enter_context(
            chat_server(lambda text: '{"label": "%s"}' % ("wet" if "river" in text else "dry"))
        )
        lab.overlay(f'inference.chat = {{url = "{url}", model = "served", revision = "r1"}}')
        asking = ("--prompt", "Which?", "--choices", "wet", "dry", "--server", "chat")
        lab.text("run", "annotate", "--collection", "c", "--name", "kinds", *asking)

    # The command writes the same table.
    assert "Wrote 3 model-labelled items" in lab.text("get", "kinds", "--where", "label=wet", "--to", "wet.xlsx").out
    assert [row[0] for row in openpyxl.load_workbook("wet.xlsx").active.values] == ["id", "007", "c", "gone"]
    assert "is there already" in lab.text("get", "kinds", "--to", "wet.xlsx", expect=2).err
    assert "no column kind" in lab.text("get", "c", "--where", "kind=wet", "--to", "wet.csv", expect=2).err
    assert "no annotation" in lab.text("get", "c", "model", "--to", "wet.csv", expect=2).err

    lab.edit("docs/rows.csv", "gone,river EXCLUDED\n", "")
    lab.write("docs/new.txt", "a new one")
    updated = index()
    assert updated.json["summary"][2:4] == ["Added: new.txt", "Changed: rows.csv"]
    link, api = owner_of(lab)
    with browser.page() as page:
        page.on("dialog", lambda dialog: pytest.fail("A label ran as a script."))
        page.goto(link)
        page.get_by_role("link", name="Releases").click()
        page.get_by_role("link", name="kinds@1").click()
        page.get_by_role("link", name="See the labels").click()
        assert page.get_by_role("status").inner_text() == "3 items"
        assert page.get_by_text("1 item is hidden").is_visible()
        assert page.get_by_role("cell", name=HOSTILE).is_visible()
        shoot(page, "labels")
        page.get_by_role("combobox").select_option("label=wet")
        page.get_by_label("Words").fill("sum")
        with page.expect_navigation():
            page.get_by_role("button", name="Apply").click()
        assert page.get_by_role("status").inner_text() == "1 item"

        _, workbook = downloaded(page, page.get_by_role("link", name="Download as XLSX"))
        header, row = openpyxl.load_workbook(io.BytesIO(workbook)).active.rows
        cells = {name.value: (cell.value, cell.data_type) for name, cell in zip(header, row, strict=True)}
        assert cells["id"] == ("007", "s")
        assert cells["text"] == ("=SUM(1) river", "s")
        assert cells["labelled_by"] == ("model", "s")
        _, sheet = downloaded(page, page.get_by_role("link", name="Download as CSV"))
        assert [row["text"] for row in csv.DictReader(io.StringIO(sheet.decode()))] == ["'=SUM(1) river"]
        page.goto(str(api.base_url.join("/releases/c")))
        shoot(page, "release")

    # No file or table gives the document that has left, though the index and the labels still hold it.
    for label in ("kinds", "c@1", "c@2", "c"):
        files = api.get(f"/releases/{label}/download")
        names = zipfile.ZipFile(io.BytesIO(files.content)).namelist() if files.is_success else []
        assert {name.partition("/")[0] for name in names} == (set() if label == "kinds" else {"model"})
        assert b"EXCLUDED" not in api.get(f"/releases/{label}/labels.csv").content
    for run in lab.workspace.index.runs():
        calls = call_links(api, run.id).values()
        assert {api.get(f"{call}/download").status_code for call in calls} == {404}
