"""`arno audit --what FILE` names everyone who was given a file, or something that holds it."""

import getpass
import hashlib

import pytest

import arno
from support import portals
from support.indexing import index as index
from support.indexing import sentence


def readings(lab, what):
    events = lab.arno("audit", "--what", what).json["events"]
    return [(event["action"], event["query"], event["route"]) for event in events if event["user"] == getpass.getuser()]


@pytest.mark.slow
def test_the_readers_of_a_document_of_several_passages_are_found_before_and_after_its_withdrawal(lab, index):
    letter = lab.write("docs/letters/long.txt", " ".join(["Vampiro.", *map(sentence, range(4))]))
    lab.write("docs/other.txt", "meridiana")
    digest = hashlib.sha256(letter.read_bytes()).hexdigest()
    index("--language", "none")
    lab.text("search", "c", "vampiro", "--mode", "keyword")
    lab.text("search", "c", "meridiana", "--mode", "keyword")
    assert arno.Searcher("c").passages("letters/long.txt").total > 1
    portals.call_tools([("search", {"name": "c", "q": "vampiro", "mode": "keyword"})])
    lab.text("get", "c", "model", "--to", "model")
    lab.text("get", "c", "--to", "whole")

    expected = [
        ("run", None, None),
        ("publish", None, None),
        ("search", "vampiro", None),
        ("read", None, None),
        ("search", "vampiro", "mcp"),
        ("get", None, None),
    ]
    for name in ("docs/letters/long.txt", letter, "letters/long.txt", "docs/letters", digest, digest[:12]):
        assert readings(lab, name) == expected, name

    lab.text("withdraw", letter, "--yes")
    letter.unlink()
    lab.text("get", "c", "--to", "the rest")
    for name in ("docs/letters/long.txt", digest):
        assert readings(lab, name) == [*expected, ("withdraw", None, None)], name


@pytest.mark.slow
def test_those_who_fetched_a_file_are_found_after_its_whole_folder_is_withdrawn(lab):
    lab.write("notes/a.txt", "first")
    lab.write("notes/b.txt", "second")
    lab.code("""
        @flow
        def main(): publish("copy", {"it": source("notes")})
    """)
    lab.run()
    lab.text("get", "copy")
    lab.text("withdraw", "notes", "--yes")
    assert [action for action, _, _ in readings(lab, "notes/a.txt")] == ["publish", "get", "withdraw"]
