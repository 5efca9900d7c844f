"""Random projects under random edits: `arno exec` always gives what the bare command gives, and repeats no more."""

import os
import random

import pytest

from support.bare import arno_exec, run_bare

# For each way that a script can depend on something: a line of Python, with what it may read and what it never reads.
WAYS = {
    "module": ("import helper; say(helper.N)", ["helper.py"]),
    "module by a computed name": ("say(importlib.import_module('plug' + 'ins.' + 'first').N)", ["plugins/first.py"]),
    "module on an absolute path": ("sys.path.append(OUTSIDE); import far; say(far.N)", ["/far.py"]),
    "settings run with exec": ("exec(open('conf/run.py').read()); say(N)", ["conf/run.py"]),
    "optional settings": (
        "p = HERE / 'optional.txt'; say(p.read_text() if p.exists() else 'default')",
        ["?optional.txt"],
    ),
    "pattern": ("say([open(p).read() for p in sorted(glob.glob('data/*.csv'))])", ["?data/a.csv", "?data/b.csv"]),
    "path in settings": ("say(open(open('where.cfg').read()).read())", ["/table.txt"]),
    "variable": ("say(os.environ.get('PROPERTY_SEED'))", ["$PROPERTY_SEED"]),
    "variable of a shell script": ("say(output('sh', 'inner.sh'))", ["$PROPERTY_MODE", "inner.txt"]),
    "program on PATH": ("say(output('property-tool'))", ["!property-tool"]),
    "written folder": ("os.makedirs('results', exist_ok=True); open('results/r.txt', 'w').write(str(said))", []),
}
NEVER_READ = ["README.md", "conf/other.py", "plugins/second.py", "?notes.txt", "/?spare.txt", "$PROPERTY_UNUSED"]
HEADER = """\
import glob, importlib, os, pathlib, subprocess, sys
HERE, OUTSIDE, said = pathlib.Path(__file__).parent, {outside!r}, []
def say(what): said.append(what), print(what)
def output(*words): return subprocess.check_output(words, text=True)
"""


class Project:
    """A thing is a file, `/` and a file outside, `$` and a variable, or `!` and a program. With `?` it may be absent."""

    def __init__(self, lab, monkeypatch, chance):
        self.lab = lab
        self.monkeypatch = monkeypatch
        self.chance = chance
        self.outside = lab.folder.parent / "outside"
        self.edits = 0
        (self.outside / "bin").mkdir(parents=True)
        monkeypatch.setenv("PATH", f"{self.outside}/bin:{os.environ['PATH']}")
        ways = chance.sample(sorted(WAYS), 7)
        self.read = [thing for way in ways for thing in WAYS[way][1]]
        self.unread = NEVER_READ + [thing for way in WAYS.keys() - ways for thing in WAYS[way][1]]
        self.unread.sort()
        lab.write("main.py", HEADER.format(outside=str(self.outside)) + "\n".join(WAYS[way][0] for way in ways))
        lab.write("where.cfg", str(self.outside / "table.txt"))
        lab.write("inner.sh", 'echo "$PROPERTY_MODE"; cat inner.txt')
        lab.write("data/.keep", "")
        for thing in (*self.read, *self.unread):
            self.edit(thing)

    def edit(self, thing):
        self.edits += 1
        is_removed = ("?" in thing or thing[0] == "$") and self.chance.random() < 0.3
        name = thing.lstrip("/?$!")
        if thing[0] == "$":
            self.monkeypatch.setenv(name, str(self.edits))
            if is_removed:
                self.monkeypatch.delenv(name)
            return
        path = {"/": self.outside, "!": self.outside / "bin"}.get(thing[0], self.lab.folder) / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\necho {self.edits}" if thing[0] == "!" else f"N = {self.edits}")
        path.chmod(0o755 if thing[0] == "!" else 0o644)
        if is_removed:
            path.unlink()


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(n, marks=pytest.mark.long) for n in range(2, 12))])
def test_arno_gives_the_bare_result_and_an_edit_to_something_unread_repeats_nothing(lab, monkeypatch, seed):
    chance = random.Random(seed)
    command = ["python", "main.py"]
    project = Project(lab, monkeypatch, chance)
    assert arno_exec(lab, *command).files == run_bare(lab.folder, command)
    for _ in range(10):
        is_read = chance.random() < 0.6
        things = [chance.choice(project.read)] if is_read else chance.sample(project.unread, 4)
        for thing in things:
            project.edit(thing)
        answer = arno_exec(lab, *command)
        assert answer.files == run_bare(lab.folder, command), things
        assert is_read or answer.state == "reused", (things, answer.err)
