"""Each rule of access from both sides, with a real OpenID Connect provider, and the portal's agents."""

import io
import json
import re
import shutil
import signal
import threading
import uuid
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from arno.portal import call_pages
from support import browser, portals
from support.indexing import index as index
from support.lab import until

TOKENS = """
    [portal.tokens.chat]
    variable = "CHAT_TOKEN"
    groups = ["historians"]
    forwards_user = true
    [portal.tokens.script]
    variable = "SCRIPT_TOKEN"
"""
SECRETS = {"CHAT_TOKEN": "chat-secret", "SCRIPT_TOKEN": "script-secret", "ARNO_PORTAL_OIDC_SECRET": "oidc-secret"}
CLAIMED = {"X-OpenWebUI-User-Email": "ada@example.org", "X-OpenWebUI-Chat-Id": "chat-7"}


def signed_in(url, name):
    browser = portals.client(url)
    at_provider = browser.get("/sign-in?to=/releases").headers["Location"]
    assert "prompt=login" in at_provider
    back = browser.post(at_provider, data={"sub": name}, follow_redirects=True)
    assert back.status_code == 200
    assert str(back.url) == f"{url}/releases"
    assert f"{name}@example.org" in back.text
    return browser


def test_two_tabs_sign_in_and_a_second_try_keeps_the_page_that_was_asked_for(lab):
    issuer = portals.start_provider(lab, {"student": []})
    lab.overlay(f'portal.oidc = {{issuer = "{issuer}", client_id = "portal"}}')
    url, _ = portals.start(lab, **SECRETS)
    with browser.page(viewport={"width": 360, "height": 640}) as phone:
        context = phone.context.browser.new_context()
        context.route(re.compile(r"^https://"), lambda route: route.abort())  # The provider's page links to a style.
        tabs = {f"{url}/releases?tab={number}": context.new_page() for number in range(3)}
        for address, tab in tabs.items():
            assert tab.goto(address).status == 401
        first, second, late = tabs.values()
        for tab in (second, first):
            tab.get_by_role("main").get_by_role("link", name="Sign in").click()
        first.get_by_role("button", name="Deny").click()
        first.get_by_text("The sign-in did not succeed").wait_for()
        first.get_by_role("main").get_by_role("link", name="Sign in").click()
        for tab in (first, second):
            tab.get_by_role("button", name="student").click()
            tab.get_by_role("button", name="Sign out").wait_for()
        late.get_by_role("main").get_by_role("link", name="Sign in").click()
        late.get_by_role("button", name="Sign out").wait_for()
        assert [tab.url for tab in tabs.values()] == list(tabs)


def test_the_site_file_says_who_may_see_what(lab, index, tiny_model, tmp_path, monkeypatch):
    zones = "\n".join(f'zones.{level} = "{tmp_path}/{level}"' for level in ("public", "internal", "restricted"))
    site = f'trusted_keys = "{tmp_path}/keys"\napprovers = ["steward"]\ncatalog = "sqlite:///{tmp_path}/catalog.db"\n{zones}\n'
    monkeypatch.setenv("ARNO_SITE", str(lab.write("site.toml", site)))
    (tmp_path / "keys").mkdir()
    for name in ("steward", "home"):
        monkeypatch.setenv("ARNO_HOME", str(tmp_path / name))
        shutil.copy(lab.arno("site", "key").json["file"], tmp_path / f"keys/{name}.pub")

    # There are four internal collections and a restricted one.
    lab.write("docs/a.txt", "bapa ceqe")
    for name in ("theses", "letters", "course-1", "unlisted"):
        index("--language", "none", name=name)
    lab.write("clinic/p.txt", "bapa PLANTED")
    flags = ("--name", "clinic", "--model", tiny_model, "--sensitivity", "restricted", "--language", "none")
    driver = lab.start("run", "index", "--source", "clinic", *flags)
    until(lambda: "arno approve" in driver.err)
    with monkeypatch.context() as patch:
        patch.setenv("ARNO_HOME", str(tmp_path / "steward"))
        lab.text("approve", re.findall(r"arno approve (\w+)", driver.err)[0], "--reason", "fine")
    secret_run = driver.wait().json["id"]

    # Two portals serve them, and only the first is cleared for restricted data.
    people = {
        "student": [],
        "historian": ["historians", "owner"],
        "doctor": ["clinicians", "computing"],
        "admin": ["computing"],
    }
    issuer = portals.start_provider(lab, people)
    port = portals.free_port()
    url = f"http://127.0.0.1:{port}/arno"
    rules = f"""
        runs = ["computing"]
        readers = {{theses = ["anyone"], letters = ["historians"], "c*" = ["signed-in"], clinic = ["clinicians"]}}
        oidc = {{issuer = "{issuer}", client_id = "portal"}}
        {TOKENS}"""
    lab.write("site.toml", f'{site}[portal]\nurl = "{url}"\nclearance = "restricted"\n{rules}')
    assert portals.start(lab, port=port, **SECRETS)[1] == f"{url}/"
    lab.write("site.toml", f'{site}[portal]\nurl = "{url}"\nrequests_per_minute = 20\n{rules}')
    uncleared, _ = portals.start(lab, **SECRETS)

    # Each reader sees just the collections and runs that the rules allow.
    readers = {"nobody": portals.client(url)} | {name: signed_in(url, name) for name in people}
    readers |= {name: portals.client(url, f"{name}-secret", **CLAIMED) for name in ("chat", "script")}
    known = {"theses", "course-1"}
    may_read = dict.fromkeys(readers, known) | {"nobody": {"theses"}, "doctor": known | {"clinic"}}
    may_read |= dict.fromkeys(("historian", "chat"), known | {"letters"})
    ways = ("/api/collections/{}/search?q=bapa", "/collections/{}@1?q=bapa", "/api/releases/{}", "/releases/{}@1")
    ways += ("/collections/{}/document?id={file}", "/collections/{}/original?source={file}")
    ways += ("/releases/{}/files?path=model", "/releases/{}/download?path=model/config.json")
    for who, reader in readers.items():
        refused = 401 if who == "nobody" else 404
        sees_runs = who in ("doctor", "admin")
        for kind in ("collections", "releases"):
            assert {each["name"] for each in reader.get(f"/api/{kind}").json()[kind]} == may_read[who], who
        for name in ("theses", "letters", "course-1", "unlisted", "clinic", "absent"):
            found = {
                reader.get(way.format(name, file="p.txt" if name == "clinic" else "a.txt")).status_code for way in ways
            }
            assert found == {200 if name in may_read[who] else refused}, (who, name)
            for way in (f"/reports/{name}/1", f"/api/lineage/{name}"):
                assert reader.get(way).is_success == (sees_runs and name in may_read[who]), (who, way)
        assert {reader.get(way).is_success for way in ("/runs", "/api/runs", "/api/calls", "/api/placement")} == {
            sees_runs
        }
        assert reader.get(f"/api/runs/{secret_run}").is_success == (who == "doctor")
        assert (secret_run in reader.get("/runs").text) == (who == "doctor")
    assert secret_run not in readers["admin"].get("/api/calls").text

    # Even a reader of a restricted release is shown none of its run's restricted calls, and is told so.
    assert "calls are hidden" in readers["doctor"].get(f"/runs/{secret_run}").text
    secret_calls = [call for call in lab.workspace.index.calls(secret_run) if call.sensitivity == "restricted"]
    assert readers["doctor"].get(f"/api/calls?run={secret_run}").json()["hidden"] == len(secret_calls)
    assert {readers["doctor"].get(call_pages.path_of(call)).status_code for call in secret_calls} == {404}

    # A hidden collection looks the same as one that does not exist.
    for way in (*ways, "/collections/{}/document?id={file}&text=0a", "/collections/{}@1/document?id={file}&text=0a"):
        hidden, absent = (readers["admin"].get(way.format(name, file="p.txt")).text for name in ("clinic", "absent"))
        assert hidden.replace("clinic", "absent") == absent, way
    assert portals.call_tools([("search", {"name": "unlisted", "q": "bapa"})], url, "chat-secret")[1][0].endswith(
        "may read."
    )

    # Neither a browser's session at /mcp nor a made-up sign-in is accepted.
    assert readers["historian"].post("/mcp", json={}).status_code != 200
    assert portals.client(url).get("/signed-in?code=made-up&state=made-up").status_code == 401

    # Reads are recorded in the collection's own zone, under the reader's name.
    readers["doctor"].get("/api/collections/clinic/search?q=planted")
    internal, restricted = (portals.records(tmp_path / level / "default") for level in ("internal", "restricted"))
    assert [each["user"] for each in restricted if each["query"] == "planted"] == ["doctor@example.org"]
    assert "clinic" not in json.dumps(internal)
    by_token = {
        (each["token"], each["user"]) for each in internal if each["token"] and each["conversation"] == "chat-7"
    }
    assert by_token == {("chat", "ada@example.org"), ("script", "token:script")}

    # The portal that is not cleared hides the restricted collection even from the doctor.
    other = portals.client(uncleared, Cookie="; ".join(map("=".join, readers["doctor"].cookies.items())))
    for prefix in ("", "/arno"):  # as a proxy may pass it on
        assert {each["name"] for each in other.get(f"{prefix}/api/collections").json()["collections"]} == known
        assert 'href="/arno/collections/theses"' in other.get(f"{prefix}/").text
    assert other.get("/api/collections/clinic/search?q=bapa").status_code == 404

    # Requests are limited for each reader.
    last = [other.get("/api/collections") for _ in range(45)][-1]
    assert last.status_code == 429
    assert "20 requests a minute" in last.json()["error"]
    assert portals.client(uncleared).get("/api/collections").status_code == 200

    # Signing out ends the session in both portals, and for a copied cookie.
    copied = portals.client(url, Cookie=other.headers["Cookie"])
    assert copied.get("/api/collections/clinic/search?q=bapa").status_code == 200
    assert readers["doctor"].post("/sign-out").headers["Refresh"].startswith(f"0; url={issuer}/")
    assert readers["doctor"].get("/api/runs").status_code == 401
    assert copied.get("/api/collections/clinic/search?q=bapa").status_code == 401
    assert other.get("/api/runs").status_code == 401


def test_a_calls_log_and_files_come_from_the_campuss_storage_and_catalog(site_lab):
    site_lab.code("""
        @step
        def make(ctx):
            print("PRINTED")
            (ctx.out / "large.bin").write_bytes(os.urandom(20_000_000))
            (ctx.out / "note.txt").write_text("a note")
        @flow
        def main(): publish("made", {"it": make()})
    """)
    site_lab.run()
    run = site_lab.workspace.index.run("last")
    [call] = site_lab.workspace.index.calls(run.id)
    base, link = portals.start(site_lab)
    api = portals.client(base, link.partition("token=")[2])
    assert api.get(f"/api/runs/{run.prefect_id}").json()["id"] == run.id
    assert "PRINTED" in api.get(call_pages.path_of(call)).text
    assert "a note" in api.get("/releases/made/files?path=it/note.txt").text
    with zipfile.ZipFile(io.BytesIO(api.get("/releases/made/download").content)) as archive:
        assert archive.read("it/large.bin") == (call.output / "large.bin").path().read_bytes()


def test_an_agent_starts_only_what_is_listed_and_the_run_names_its_person(lab, monkeypatch):
    monkeypatch.setenv("ARNO_PROJECT", project := f"p{uuid.uuid4().hex[:8]}")
    lab.code("@flow\ndef main(n: int = 1, folder: str = 'fixed'): return [2 * n, folder]")
    lab.overlay(
        f'{TOKENS}\n    [portal.deployments."main/{project}"]\n    groups = ["historians"]\n    parameters = ["n"]'
    )
    serving = lab.spawn("arno", "serve", "--flow", "flow.py:main")
    base, _ = portals.start(lab, **SECRETS)
    until(lambda: "Serving" in serving.err)
    chat, script = (portals.client(base, f"{name}-secret", **CLAIMED) for name in ("chat", "script"))

    def start(agent, flow="main", **parameters):
        return agent.post("/api/runs", json={"deployment": f"{flow}/{project}", "parameters": parameters})

    # An agent outside the group, an unlisted flow, an unlisted parameter and a wrong value are refused.
    assert start(script).status_code == 403
    assert start(chat, "index").status_code == 403
    assert start(chat, folder="/").status_code == 403
    assert start(chat, n="many").status_code == 400

    # An allowed run is hidden from the other agent, and names the person who asked for it.
    run = start(chat, n=21).json()["id"]
    until(lambda: chat.get(f"/api/runs/{run}").json()["state"] not in ("scheduled", "running"))
    assert chat.get(f"/api/runs/{run}").json()["result"] == [42, "fixed"]
    assert script.get(f"/api/runs/{run}").status_code == 403
    shown = lab.arno("show", run).json
    assert shown["user"] == "ada@example.org"
    assert shown["conversation"] == "chat-7"
    assert shown["tool"] == "start_run"
    serving.process.send_signal(signal.SIGTERM)
    serving.wait(expect=None)


class ScriptedModel(BaseHTTPRequestHandler):
    """Stands for a chat model: it calls the tool of search, and then repeats the citation that it was given."""

    def do_GET(self):
        self.answer("application/json", json.dumps({"data": [{"id": "m"}]}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        offered = [tool["function"]["name"] for tool in body.get("tools", ())]
        names = [name for name in offered if name in ("search", "arno_search")]
        if cited := re.search(r"flood\.txt\. c@1\.", json.dumps(body["messages"])):
            message = {"content": f"As it says: {cited[0]}"}
        elif names:
            call = {"name": names[0], "arguments": json.dumps({"name": "c", "q": "river", "where": ["source=*.txt"]})}
            message = {"tool_calls": [{"index": 0, "id": "1", "type": "function", "function": call}]}
        else:
            message = {"content": "{}"}
        if body.get("stream"):
            event = json.dumps({"choices": [{"index": 0, "delta": message}]})
            self.answer("text/event-stream", f"data: {event}\n\ndata: [DONE]\n\n")
        else:
            self.answer(
                "application/json", json.dumps({"choices": [{"index": 0, "message": {"role": "assistant"} | message}]})
            )

    def answer(self, kind, text):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_open_webui_searches_by_openapi_and_by_mcp_in_its_users_name(lab, index, tmp_path):
    model = ThreadingHTTPServer(("127.0.0.1", 0), ScriptedModel)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    at = f"http://127.0.0.1:{model.server_port}/v1"
    ui = portals.start_open_webui(lab, tmp_path, at, "none")
    lab.write("docs/flood.txt", "The river broke its banks.")
    index()
    lab.overlay(f'{TOKENS}\n    [portal.readers]\n    c = ["historians"]')
    base, _ = portals.start(lab, **SECRETS)

    both = {"auth_type": "bearer", "key": "chat-secret", "config": {"enable": True}}
    servers = [
        both | {"type": "openapi", "url": base, "path": "openapi.json", "info": {"id": "portal", "name": "portal"}},
        both | {"type": "mcp", "url": f"{base}/mcp", "path": "", "info": {"id": "arno", "name": "arno"}},
    ]
    assert [ui.post("/api/v1/configs/tool_servers/verify", json=each).status_code for each in servers] == [200, 200]
    ui.post("/api/v1/configs/tool_servers", json={"TOOL_SERVER_CONNECTIONS": servers}).raise_for_status()
    ui.get("/api/models").raise_for_status()
    for tool, route in (("server:portal", "api"), ("server:mcp:arno", "mcp")):
        chat = ui.post("/api/v1/chats/new", json={"chat": {"history": {"messages": {}}}}).json()["id"]
        question = {
            "model": "m",
            "messages": [{"role": "user", "content": "What did the river do?"}],
            "tool_ids": [tool],
        }
        ui.post("/api/chat/completions", json=question | {"stream": True, "chat_id": chat, "id": str(uuid.uuid4())})
        until(lambda: "As it says: flood.txt. c@1." in ui.get(f"/api/v1/chats/{chat}").text, 60)  # noqa: B023
        record = portals.records(lab.home / "namespace/internal/default")[-1]
        assert [record[name] for name in ("user", "conversation", "route", "tool")] == [
            "ada@example.org",
            chat,
            route,
            "search",
        ]
    model.shutdown()
