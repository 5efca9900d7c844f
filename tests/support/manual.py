"""Following a page of the manual as its reader would."""

import getpass
import os
import re
import shlex
import subprocess
from pathlib import Path

from support.lab import REPOSITORY


def blocks(page, language="[a-z]+"):
    """Each as its language and its text."""
    return re.findall(rf"(?ms)^```({language})\n(.*?)^```", (REPOSITORY / page).read_text())


def commands_in(block):
    """Each with the lines that the page shows below it."""
    return [(command, shown.splitlines()) for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", block)]


def general(line):
    """Without what differs from one run to the next: ids, paths, times, sizes, scores and the width of columns."""
    varying = r"(?<![^\s:])[/~]\S+|\b[0-9a-f]{8,}\b|[\d-]{10} \d\d:\d\d|\d+(\.\d+)? [kMG]?B\b|\d+(\.\d+)+"
    line = re.sub(r"\d+ passages", "# passages", line)  # which depend on the model's tokenizer
    return " ".join(re.sub(varying, "#", re.sub(rf"\b{getpass.getuser()}\b", "you", line)).split())


def follow(lab, page, compare=True):
    """Gives what each command printed. With `compare`, that must hold every line that the page shows."""
    printed, script = [], None
    for language, text in blocks(page):
        if named := re.match(r"# (\S+\.(py|toml))\n", text):
            Path(named[1]).write_text(text)
            script = Path(named[1]) if named[2] == "py" else script
        elif language == "diff":
            old, new = ("".join(line[1:] for line in text.splitlines(True) if line[0] != drop) for drop in "+-")
            assert script.read_text().count(old) == 1, old
            script.write_text(script.read_text().replace(old, new))
        elif language == "python" and text.startswith("import arno\n\n"):
            exec(text, {})
        for command, shown in commands_in(text) if language == "console" else ():
            status, output = _run(lab, command)
            assert bool(status) == any(line.startswith("arno: ") for line in shown), (command, output)
            missing = set(map(general, shown)) - {"", "...", *map(general, output.splitlines())}
            assert not (compare and missing), f"{command} does not print {missing}, but:\n{output}"
            printed.append(output)
    return printed


def _run(lab, command):
    words = shlex.split(command)
    if words[0] == "arno":
        answer = lab.text(*words[1:], expect=None)
        return answer.status, answer.err + answer.out
    if words[0] == "cd":
        return os.chdir(words[1]), ""
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    return done.returncode, done.stderr + done.stdout
