"""A word in restricted data is found nowhere outside its zone, whatever commands are run and wherever they are killed."""

import os
import random
import shutil
import signal
from contextlib import suppress

import pytest

import arno
from arno.system import host
from infra.testbed.users import ADA, as_root
from support import portals
from support.lab import holders, opened, until
from support.leaks import in_catalog, in_prefect

FLOW = """
    import prefect
    @step(retries=1)
    def read(ctx, notes, patient, salt):
        files = sorted(ctx.path(notes).iterdir())
        text = files[0].read_text()
        print(text, patient, files[0].name)
        ctx.progress(1, 2, text)
        ctx.log_metrics({text: 1})
        (ctx.out / files[0].name).write_text(text)
        ctx.checkpoint(ctx.out)
        time.sleep(0.5)
        return text
    @step
    def fail(text): raise ValueError(text)
    @step
    def peek(salt): print(Path("notes", os.listdir("notes")[0]).read_text())
    @flow(flow_run_name="case {patient}", log_prints=True)
    def main(patient: str, how: str, salt: int, folder: str = "notes", level: str = "internal"):
        made = read.with_options(label=patient)(source(folder, level), patient, salt)
        print(patient)
        if how == "read": print(made.value, made.path())
        if how == "step": fail.map([made.value]).result()
        if how == "flow": raise KeyError(made.value)
        if how == "missing": source(patient)
        if how == "publish": publish("notes", {"made": made}, made.value)
        return made
    @flow
    def finds(salt: int): peek(salt)
    @step
    def harmless(salt): return salt
    @flow
    def ordinary(salt: int): harmless(salt)
"""
PORTAL_TOKEN = "made-up-for-this-test-alone"


def random_command(generator, word, salt):
    target = generator.choice(["gb10", "gb10", "xe9640"])
    how = generator.choice(["plain", "read", "step", "flow", "missing", "publish"])
    flow = ["run", "flow.py:main", "--patient", word, "--how", how, "--salt", salt, "--on", f"read={target}"]
    points = ["--points", "cohort.csv", "--on", target]
    return generator.choice(
        [
            [*flow, "--level", "restricted"],
            [*flow, "--folder", generator.choice(["notes", "copy"])],
            [*flow, "--folder", generator.choice(["notes", "copy"])],
            ["run", "flow.py:finds", "--salt", salt],
            ["exec", "--sensitivity", "restricted", *points, "--", "sh", "look.sh", "{patient}", salt],
            ["exec", "--input", "data=copy", "--on", target, "--", "grep", "-r", word, "{data}"],
            ["exec", "--", "sh", "-c", f"cat $0 # {salt}", f"copy/{word}.txt"],
            ["resume", "last"],
            ["rerun", "last"],
            ["cancel", "last"],
            ["export", "last", "--format", generator.choice(["rocrate", "openlineage"]), "--to", f"exports/{salt}"],
            ["catalog", "rebuild"],
        ]
    )


def kill_workers_here(lab):
    """Kill this run's workers on the desk, each by the id that its attempt has recorded."""
    for attempt in lab.live():
        token = (attempt.handle or "").rpartition("/")[2]
        if attempt.target == "gb10" and token and host.is_alive(token):
            worker = int(token.partition(":")[0])
            for process in [worker, *host.descendants(worker)]:
                with suppress(ProcessLookupError):
                    os.kill(process, signal.SIGKILL)


def carry_out(lab, generator, command, monkeypatch):
    fate = generator.choice(["whole", "driver killed", "driver killed", "worker killed"])
    with monkeypatch.context() as patch:
        if fate == "driver killed":
            patch.setenv("ARNO_TEST_DIE_AT", str(generator.randrange(1, 30)))
        driver = lab.start(*command)
    if fate == "worker killed":
        until(lambda: driver.process.poll() is not None or any(each.started for each in lab.live()))
        kill_workers_here(lab)
    answer = driver.wait(expect=None)
    assert "Traceback" not in answer.err, answer.err
    return f"{command}: {fate}, status {answer.status}"


def in_lower_zones(lab, word):
    storage = lab.workspace.storage
    roots = [storage.access.root(level) for level in ("public", "internal")]
    addresses = [f"{root}/{name}" for root in roots for name in storage.walk(root)]
    return [at for at in addresses if word in at or word.encode() in opened(storage.read(at))]


def in_portal(lab, base, word):
    with portals.client(base, PORTAL_TOKEN) as http:
        runs = [run.id for run in lab.workspace.index.runs()]
        paths = ["/runs", "/api/runs", "/releases", *(f"{top}/runs/{run}" for run in runs for top in ("", "/api"))]
        answers = {path: http.get(path) for path in paths}
    assert answers["/api/runs"].is_success
    return [f"the portal's {path}" for path, answer in answers.items() if word in answer.text]


@as_root()
def in_services(campus, word):
    """Search the very files of Prefect's database, and what Slurm keeps of its jobs, such as their scripts."""
    databases = [file for file in campus.folder.glob("prefect/prefect.db*") if word.encode() in file.read_bytes()]
    return [*databases, *holders(campus.folder / "slurm/state", word)]


def in_working_files(lab, campus, word):
    """Search the caches and the scratch folders of the desk and of Slurm's nodes."""
    folders = [lab.home, campus.folder / f"users/{ADA}/slurm", lab.folder / "exports"]
    named = [path for folder in folders for path in folder.rglob(f"*{word}*")]
    return [*named, *(file for folder in folders for file in holders(folder, word))]


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 6))])
def test_a_planted_word_stays_in_the_restricted_zone(site_lab, campus, monkeypatch, seed):
    lab = site_lab
    generator = random.Random(seed)
    word = f"PLANTED{os.urandom(4).hex()}"
    lab.overlay('targets.xe9640.clearance = "restricted"')
    lab.code(FLOW)
    lab.write(f"notes/{word}.txt", f"{word} is unwell")
    lab.write("cohort.csv", f"patient,remark\n{word}a,{word}\n{word}b,none\n")
    lab.write("look.sh", f"echo $1 {word}; cat cohort.csv")
    (lab.folder / "exports").mkdir()
    arno.source("notes", "restricted")
    shutil.copytree("notes", "copy")
    lab.arno("run", "flow.py:ordinary", "--salt", -1)
    base, _ = portals.start(lab, ARNO_PORTAL_TOKEN=PORTAL_TOKEN)

    story = []
    for salt in range(14):
        story.append(carry_out(lab, generator, random_command(generator, word, salt), monkeypatch))
        found = [*in_lower_zones(lab, word), *in_catalog(lab, word), *in_prefect(word), *in_portal(lab, base, word)]
        assert [*found, *in_services(campus, word)] == [], "\n".join(story)

    # A worker has working files while it lives, and those of one that was killed go when the next one starts there.
    for run in lab.workspace.index.runs():
        if run.state == "running":
            lab.arno("cancel", run.id)
    for target in ("gb10", "xe9640"):
        lab.arno("run", "flow.py:ordinary", "--salt", len(target), "--on", f"harmless={target}")
    assert in_working_files(lab, campus, word) == [], "\n".join(story)
    assert any(word in at for at in lab.workspace.storage.walk(lab.workspace.root("restricted")))
