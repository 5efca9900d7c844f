"""These helpers follow a page of the manual as its reader would."""

import getpass
import os
import re
import shlex
import subprocess
from pathlib import Path

from support.lab import REPOSITORY


def blocks(page, language="[a-z]+"):
    """Return the language and the text of each block of code on a page, if its language matches that pattern."""
    return re.findall(rf"(?ms)^```({language})\n(.*?)^```", (REPOSITORY / page).read_text())


def commands_in(block):
    """Return each command in a console block, with the lines that the page shows below it."""
    found = re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", block)
    return [(command, shown.splitlines()) for command, shown in found]


def general(line):
    """Return a line without what differs between runs: ids, paths, times, sizes, scores, the user and the spacing."""
    varying = r"(?<![^\s:])[/~]\S+|\b[0-9a-f]{8,}\b|[\d-]{10} \d\d:\d\d|\d+(\.\d+)? [kMG]?B\b|\d+(\.\d+)+"
    line = re.sub(r"\d+ passages", "# passages", line)  # The count depends on the model's tokenizer.
    line = re.sub(rf"\b{getpass.getuser()}\b", "you", line)
    line = re.sub(varying, "#", line)
    return " ".join(line.split())


def follow(lab, page, compare=True):
    """Write the files, apply the diffs and run the commands of a page, and return what each command printed.

    With `compare`, assert that each command prints every line that the page shows below it.
    """
    printed = []
    script = None
    for language, text in blocks(page):
        if named := re.match(r"# (\S+\.(py|toml))\n", text):
            Path(named[1]).write_text(text)
            if named[2] == "py":
                script = Path(named[1])
        elif language == "diff":
            lines = text.splitlines(keepends=True)
            old = "".join(line[1:] for line in lines if line[0] != "+")
            new = "".join(line[1:] for line in lines if line[0] != "-")
            assert script.read_text().count(old) == 1, old
            script.write_text(script.read_text().replace(old, new))
        elif language == "python" and text.startswith("import arno\n\n"):
            exec(text, {})
        if language != "console":
            continue
        for command, shown in commands_in(text):
            status, output = _run(lab, command)
            assert bool(status) == any(line.startswith("arno: ") for line in shown), (command, output)
            missing = set(map(general, shown)) - {"", "...", *map(general, output.splitlines())}
            assert not (compare and missing), f"{command} does not print {missing}, but:\n{output}"
            printed.append(output)
    return printed


def _run(lab, command):
    """Run one command of the manual, and return its status (None for `cd`) and all that it printed."""
    words = shlex.split(command)
    if words[0] == "arno":
        answer = lab.text(*words[1:], expect=None)
        return answer.status, answer.err + answer.out
    if words[0] == "cd":
        os.chdir(words[1])
        return None, ""
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    return done.returncode, done.stderr + done.stdout
