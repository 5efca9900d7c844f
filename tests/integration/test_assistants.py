"""Assistants for two courses, from the flow to the students' chat, the teacher's page and the API."""

import json
import time
from contextlib import closing
from datetime import datetime, timedelta
from unittest.mock import Mock

import httpx
import openai
import pytest

import arno
from arno import Refused
from arno.collection.assistants import rollouts
from arno.collection.assistants.definition import Assistant
from arno.errors import ArnoError
from arno.models import hub
from arno.namespace import assistants
from arno.namespace.signing import Keyring
from arno.portal import result_files
from arno.portal.assistants import answer_html, conversations, directory
from arno.portal.readers import PortalReader
from arno.portal.visits import Service, Visit
from arno.tasks.assistant import sheet_scoring
from support import browser, portals
from support.lab import REAL_MODEL, holders, unavailable, until
from support.services import Served, question, runtime_table, write_weights

PEOPLE = {"rivers-student": ["rivers"], "stars-student": ["stars"], "teacher": ["rivers", "staff"]}
FLOOD = "What is the return period of a flood?"
SOLUTION = "What is the discharge in exercise four?"
FOOTBALL = "Who won the football match? I am rivers-student@example.org"
DOCUMENTS = {
    "rivers/week-1.md": "# Floods\n\nThe return period of a flood is the mean time between floods of that size.",
    "rivers/week-2.md": "# Gauges\n\nA rating curve turns the height of the water at a gauge into a flow.",
    "rivers/Solutions/sheet-1.md": "# Solutions\n\nThe discharge in exercise four is 4217 cubic metres a second.",
    "stars/week-1.md": "# Stars\n\nA parsec is the distance at which the orbit of the Earth spans one second of arc.",
}


@pytest.fixture
def courses(lab, request):
    """Two indexed courses, and a portal at which their people can sign in. This gives the portal's address."""
    if not (request.config.has_real_model and request.config.has_reading_models):
        unavailable("The model could not be downloaded")
    for name, text in DOCUMENTS.items():
        lab.write(name, text)
    issuer = portals.start_provider(lab, PEOPLE)
    lab.overlay(f"""
        portal.oidc = {{issuer = "{issuer}", client_id = "portal"}}
        portal.readers = {{rivers = ["rivers"], stars = ["stars"]}}
        portal.tokens.chat = {{variable = "CHAT_TOKEN", groups = ["rivers"], forwards_user = true}}
    """)
    model = hub.download(REAL_MODEL)
    for course in ("rivers", "stars"):
        lab.arno("run", "index", "--source", course, "--name", course, "--model", model)
    return portals.start(lab, ARNO_PORTAL_OIDC_SECRET="secret", CHAT_TOKEN="chat-token")[0]


def make(lab, *words, name="tutor", expect=0):
    made = lab.arno("run", "assistant", "--name", name, *words, expect=expect)
    time.sleep(1.1)  # The portal looks again once a second.
    return made


def sign_in(window, url, name, **options):
    page = window.context.browser.new_context(**options).new_page()
    page.route("https://**", lambda route: route.abort())  # The provider's page links to a style.
    page.goto(f"{url}/sign-in?to=/assistants")
    page.get_by_role("button", name=name, exact=True).click()
    return page


def ask(page, question):
    """Type a question and press Enter, and return the new answer once it is whole."""
    page.locator("textarea").fill(question)
    page.keyboard.press("Enter")
    answer = page.locator(".answer").last
    page.locator(".turn:last-child .answer[aria-busy=false]").wait_for(timeout=120_000)
    return answer


@pytest.mark.slow
def test_two_students_use_their_own_assistants_and_a_teacher_reads_the_page_of_use(lab, courses):
    tomorrow = f"{datetime.now() + timedelta(days=1):%Y-%m-%d}"
    flags = (
        "--title",
        "Rivers 101",
        "--teachers",
        "staff",
        "--questions-per-day",
        3,
        "--hide",
        f"solutions/={tomorrow}",
    )
    make(lab, "--collections", "rivers", *flags)
    make(lab, "--collections", "stars", name="astro")
    with browser.page() as window:
        student = sign_in(window, courses, "rivers-student")
        assert student.locator(".cards h2").all_inner_texts() == ["Rivers 101"]
        assert student.request.get(f"{courses}/assistants/astro").status == 404
        assert student.request.get(f"{courses}/assistants/tutor/use").status == 404
        student.get_by_role("link", name="Rivers 101").click()
        answer = ask(student, FLOOD)
        assert "the mean time between floods" in answer.locator(".words").inner_text()
        answer.locator("a.cite").first.press("Enter")
        assert "mean time between floods" in student.locator("#beside mark").inner_text()
        link = student.locator("#beside a").get_attribute("href")
        assert "mean time between floods" in student.request.get(link).text()
        student.keyboard.press("Escape")
        assert student.locator("#beside").is_hidden()

        assert "4217" not in ask(student, SOLUTION).inner_html()
        for path in ("?q=discharge+exercise", "/original?source=Solutions/sheet-1.md", "/read?id=Solutions/sheet-1.md"):
            assert "4217" not in student.request.get(f"{courses}/collections/rivers{path}").text()
        assert student.request.get(f"{courses}/releases/rivers/download?path=index").status == 404
        student.get_by_label("show my teacher the question").check()
        ask(student, FOOTBALL)
        assert "You have asked your 3 questions for today." in ask(student, FLOOD).inner_text()
        student.reload()
        assert student.locator(".question").all_inner_texts() == [FLOOD, SOLUTION, FOOTBALL]
        chat = student.url

        phone = sign_in(window, courses, "stars-student", viewport={"width": 360, "height": 640}, locale="it-IT")
        phone.get_by_role("link", name="astro").click()
        ask(phone, "What is a parsec?").locator("a.cite").first.click()
        assert phone.locator("#beside").get_by_role("link", name="Leggilo nel suo documento").is_visible()
        assert phone.evaluate("document.documentElement.scrollWidth") <= 360

        teacher = sign_in(window, courses, "teacher")
        assert teacher.request.get(chat).status == 404
        assert "4217" in teacher.request.get(f"{courses}/collections/rivers?q=discharge+exercise").text()
        teacher.goto(f"{courses}/assistants/tutor/use")
        assert "it was asked 3 times, and found an answer 1 times" in teacher.locator(".lead").inner_text()
        assert teacher.locator("#unanswered li").all_inner_texts() == ["Who won the football match? I am …"]
        assert teacher.locator("#cited-documents td").all_inner_texts() == ["week-1.md", "1"]
        assert teacher.locator("#students tbody td").all_inner_texts()[:2] == ["rivers-student@example.org", "3 of 3"]
        teacher.get_by_role("button", name="Reset").click()

        soon = datetime.now() + timedelta(seconds=5)
        make(lab, "--hide", f"solutions/={soon:%Y-%m-%d %H:%M:%S}")
        until(lambda: datetime.now() > soon)
        assert "4217" in ask(student, SOLUTION).inner_text()

        assert holders(lab.home, "exercise four?") == []
        asked = [
            event for event in lab.arno("audit", "--what", "tutor").json["events"] if event["tool"] == "ask_assistant"
        ]
        assert {event["conversation"] for event in asked} == {chat.rpartition("=")[2]}
        assert asked[0]["detail"] == "answered from rivers@1"
        assert asked[0]["digests"]
        with portals.client(
            courses, "chat-token", **{"X-OpenWebUI-User-Email": "rivers-student@example.org"}
        ) as posing:
            assert posing.get(chat).status_code == 403

        student.get_by_text("Your conversations").click()
        student.get_by_role("button", name="Delete them all").click()
        teacher.reload()
        assert teacher.locator("#unanswered").count() == 0
        assert student.request.get(chat).status == 404


@pytest.mark.long
def test_an_assistant_is_a_model_that_follows_its_collection_and_its_rollout(lab, courses):
    lab.write(
        "sheet.csv", f"Question;Documents\n{FLOOD};week-1\nWhat does a rating curve do?;WEEK-2.md\nWho won the cup?;\n"
    )
    first = make(lab, "--collections", "rivers", "--questions", "sheet.csv")
    assert first.result["scores"]["tutor@1"]["right"] == 3
    key = lab.arno("service", "key", "tutor", "--for", "someone", "--groups", "rivers").json["key"]
    api = openai.OpenAI(base_url=f"{courses}/v1", api_key=key, max_retries=0)

    def said(question):
        chunks = api.chat.completions.create(
            model="tutor", messages=[{"role": "user", "content": question}], stream=True
        )
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    assert [model.id for model in api.models.list()] == ["tutor"]
    assert f"](<{courses}/collections/rivers@1/document?" in said(FLOOD)
    whole = api.chat.completions.create(model="tutor", messages=[{"role": "user", "content": FLOOD}])
    assert whole.arno["citations"][0]["source"] == "week-1.md"
    with pytest.raises(openai.BadRequestError, match="chores"):
        said("### Task:\nGive this chat a title.")
    outsider = lab.arno("service", "key", "tutor", "--for", "outsider").json["key"]
    assert portals.client(f"{courses}/v1", outsider).get("models").json()["data"] == []

    worse = make(lab, "--collections", "stars", "rivers", "--share", 0)
    assert lab.arno("service", "promote", "tutor").json["release"] == worse.result["release"]
    assert lab.arno("service", "rollback", "tutor").json["release"] == "tutor@1"
    lab.write("sheet.csv", "question,documents\nWhat is a parsec?,\nWhat is the return period of a flood?,week-1\n")
    assert "tutor@2 is not in use. It gets 1 of the sheet's 2" in " ".join(
        make(lab, "--collections", "stars", "rivers").json["summary"]
    )
    assert "was not promoted" in lab.text("service", "promote", "tutor", expect=2).err
    lab.write("sheet.csv", "question,documents\nWhat?,week-9\n")
    assert "no document of the collections is named week-9" in make(lab, expect=2).err

    with closing(httpx.Client(base_url=courses, trust_env=False, follow_redirects=True, timeout=100)) as student:
        student.post(student.get("/sign-in").url, data={"sub": "rivers-student"})
        page = student.get("/assistants/tutor").text
        form = {name: page.split(f'name="{name}" value="')[1].split('"')[0] for name in ("form_token", "chat")}
        assert (
            "mean time between floods" in student.post("/assistants/tutor", data=form | {"question": FLOOD}).text
        )  # with no script
        lab.write("rivers/week-3.md", "# Dams\n\nA spillway lets a flood pass a dam safely.")
        lab.arno("run", "index", "--name", "rivers")
        assert "lets a flood pass" in said("What does a spillway do?")
        lab.arno("withdraw", "rivers/week-1.md", "--yes")
        assert "mean time" not in said(FLOOD)
        assert rollouts.definition_of(lab.workspace, "tutor@1").collections == ("rivers",)
        assert "no longer available" in student.get(f"/assistants/tutor?chat={form['chat']}").text
    [turn] = lab.home.glob("namespace/internal/*/assistants/tutor/conversations/*/*/*.json")
    assert json.loads(turn.read_text())["answer"] is None
    lab.arno("service", "stop", "tutor")
    until(lambda: not api.models.list().data, 10)


def test_conversations_expire_and_are_each_persons_own(lab, monkeypatch):
    storage = lab.workspace.storage
    folder = assistants.AssistantFolder.of(storage, "tutor", "internal")
    own, other = (
        conversations.Conversations(storage, folder, b"secret", name) for name in ("ada.rossi@example.org", "other")
    )
    chat = conversations.new_id()
    own.add(
        chat,
        "I am Ada Rossi. Why?",
        conversations.ShownAnswer(text="No.", found=False, citations=[]),
        days=2,
        share=True,
    )
    assert list(own.titles().values()) == ["I am Ada Rossi. Why?"]
    assert other.turns(chat) == []
    assert conversations.shared_questions(storage, folder) == ["I am … …. Why?"]
    [turn] = storage.walk(folder.conversations)
    person = turn.partition("/")[0]
    for stray in ("Thumbs.db", f"{person}/Thumbs.db", f"{person}/{chat}/Thumbs.db"):
        storage.write(f"{folder.conversations}/{stray}", b"")
    conversations.delete_expired(storage, folder)
    assert list(storage.walk(folder.conversations)) == [turn]
    later = time.time() + 3.01 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    assert own.turns(chat) == []
    conversations.delete_expired(storage, folder)
    assert storage.walk(folder.address) == {}


def test_an_answer_has_its_code_and_formulas_set_and_nothing_that_acts():
    html = answer_html.of_answer(
        "It is $\\frac{1}{T}$ or \\(x_1\\), for $5 or $6 [1] [7].\n\n```python\nif a[1] < 2: pass\n```", "s", [1]
    )
    assert html.count("<math") == 2
    assert "<mfrac>" in html
    assert 'for $5 or $6 <a class="cite" href="#s-1">[1]</a> [7]' in html
    assert '<span class="k">if</span>' in html
    assert html.count('class="cite"') == 1
    hostile = (
        "<script>a</script> ![x](http://a/b) [y](javascript:c) $\\text{<img src=x onerror=d>} \\href{javascript:e}{f}$"
    )
    assert not any(sign in answer_html.of_answer(hostile, "s") for sign in ("<script", "<img", "href="))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Say what the assistant answers from"),
        (["--collections", "absent"], "no release named absent"),
        (["--collections", "c", "--hide", "solutions/"], "PATTERN=DATE"),
        (["--collections", "c", "--hide", "solutions/=1/3/2027"], "as in solutions/=2027-03-01"),
        (["--collections", "c", "--hints-only"], "only quotes"),
        (["--keep-days", "3", "--reset", "keep-days"], "keep-days is both given and named by --reset"),
    ],
)
def test_mistakes_are_refused(lab, words, message):
    assert message in lab.text("run", "assistant", "--name", "tutor", *words, expect=2).err


@pytest.mark.long
def test_a_service_writes_an_assistants_answers_and_the_audit_trail_has_its_route(lab, courses):
    served = Served(lab)
    (lab.home / "site.toml").write_text((lab.home / "site.toml").read_text() + runtime_table(lab.folder))
    words = "The return period of a flood is the mean time between floods of that size. Rivers are made of cheese."
    try:
        served.start(write_weights(lab.folder / "writer", answer=words))
        make(lab, "--collections", "rivers", "--service", "helper", "--instructions", "Be brief.", "--hints-only")
        headers = {"X-OpenWebUI-User-Email": "student@example.org", "X-OpenWebUI-Chat-Id": "chat-3"}
        with portals.client(f"{courses}/v1", "chat-token", **headers) as api:
            answer = api.post("chat/completions", json=question(FLOOD, "tutor")).json()["choices"][0]["message"][
                "content"
            ]
            assert "mean time between floods of that size" in answer
            assert "cheese" not in answer
            assert "Be brief." in served.journal("asked")[-1]["raw"]
            [asked] = lab.arno("audit", "--what", "ask").json["events"]
            [written] = served.requests(1)
            assert (
                (written["user"], written["conversation"])
                == (asked["user"], asked["conversation"])
                == ("student@example.org", "chat-3")
            )
            assert f"model writer; digest {written['digests'][0]}; replica {written['replica']}" in asked["detail"]
            served.close()
            assert api.post("chat/completions", json=question(FLOOD, "tutor")).status_code == 503
    finally:
        served.close()


def test_a_version_in_use_that_cannot_be_scored_gets_no_score_and_is_not_replaced(monkeypatch):
    earlier = assistants.SheetScore(sheet="digest", right=0, questions=3)
    rollout = assistants.Rollout(
        name="tutor", sensitivity="internal", user="", changed=0, main="tutor@1", scores={"tutor@1": earlier}
    )
    definition = Assistant(collections=("rivers",), questions="sheet.csv")
    scoring = Mock(**{"result.return_value.value": {"right": 1, "questions": 3}})
    monkeypatch.setattr(sheet_scoring, "_submit", Mock(side_effect=[scoring, Refused("Its service is stopped.")]))
    monkeypatch.setattr(arno, "source", lambda path: Mock(digest="digest"))
    monkeypatch.setattr(rollouts.active_run, "require", lambda what: Mock())
    monkeypatch.setattr(rollouts, "find", lambda archive, name: rollout)
    monkeypatch.setattr(rollouts, "definition_of", lambda archive, label: definition)
    monkeypatch.setattr(rollouts.releases, "load", lambda storage, label: Mock(sensitivity="internal"))
    monkeypatch.setattr(rollouts, "_save", lambda archive, rollout, action, news, user, **changes: Mock(news=news))
    scores, unscored = sheet_scoring.of_versions("tutor@2", definition)
    assert list(scores) == ["tutor@2"]
    assert unscored == ["tutor@1, which is in use, could not be scored. Its service is stopped."]
    assert "tutor@2 is not in use" in rollouts._offered(Mock(), "tutor@2", scores, None, None).news


COURSE = """
import arno
from arno.tasks.assistant.defining import define

@arno.step
def part(ctx: arno.Context, text: str):
    (ctx.out / "text.txt").write_text(text)

@arno.flow
def course():
    arno.publish("rivers", {name: part(name) for name in ("model", "index", "corpus")})
    hide = [{"pattern": "solutions/", "until": "2999-01-01T00:00:00+00:00"}]
    arno.publish("tutor", {"assistant": define({"collections": ["rivers"], "hide": hide})})
    arno.publish("tutor", {"assistant": define({"collections": ["rivers"]})})
"""


def test_hidden_documents_stay_out_of_downloads_and_stay_hidden_when_their_assistant_is_not_offered(lab, monkeypatch):
    lab.write("course.py", COURSE)
    lab.arno("run", "course.py:course")
    workspace = lab.workspace
    folder = assistants.AssistantFolder.of(workspace.storage, "tutor", "internal")
    student = PortalReader.known("student", [])
    owner = PortalReader.known("owner", ["owner"])

    def portal_with(main):
        rollout = assistants.Rollout(name="tutor", sensitivity="internal", user="", changed=0, main=main)
        workspace.keyring.save(workspace.storage, folder.rollout, rollout)
        return Service(workspace.site)

    def offered(portal, reader):
        offer = result_files.of_release(Visit(portal, reader, "page"), portal.library.newest("rivers"))
        return {path.partition("/")[0] for path in offer.files}

    assert offered(portal_with("tutor@1"), student) == {"model"}
    assert offered(portal_with("tutor@1"), owner) == {"model", "index", "corpus"}
    assert offered(portal_with("tutor@2"), student) == {"model", "index", "corpus"}

    unreadable = portal_with("tutor@9").assistants
    with pytest.raises(ArnoError, match="What the assistant tutor hides cannot be read"):
        unreadable.hidden_patterns("rivers", student)
    assert unreadable.hidden_patterns("rivers", owner) == ()

    monkeypatch.setattr(Keyring, "trusted", {})
    untrusted = portal_with("tutor@2").assistants
    assert untrusted.all() == {}
    assert untrusted.hidden_patterns("rivers", student) == ("solutions/",)
    assert untrusted.hidden_patterns("stars", student) == ()


def test_an_earlier_version_hides_what_has_since_been_moved_under_a_pattern():
    def version(contents):
        files = {path: Mock(sha256=digest) for path, digest in contents.items()}
        return Mock(files=files, **{"searcher.return_value.sources.return_value": list(files)})

    earlier = version({"exam.pdf": "exam", "sheet.md": "with its answers", "week-1.md": "floods"})
    newest = version({"solutions/exam.pdf": "exam", "sheet.md": "without them", "weeks/1.md": "floods"})
    assert directory.hidden_files(["solutions/"], earlier, newest) == {"exam.pdf", "sheet.md"}
    assert directory.hidden_files(["solutions/"], newest, newest) == {"solutions/exam.pdf"}
