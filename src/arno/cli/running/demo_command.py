"""`arno demo` runs the research flow for code search over this Python's own standard library."""

import argparse
import ast
import hashlib
import json
import os
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from arno.cli import common_flags
from arno.cli.history.search_command import print_hits
from arno.cli.running import launching
from arno.code.syntax import parse_source
from arno.engine.runs import flow_names
from arno.engine.runs.launch_options import Display, Launch
from arno.engine.workspace import Workspace
from arno.system import host

SAMPLE_QUERY = "check whether a year is a leap year"
_SIZES = {"train": 350, "dev": 100, "test": 250}
_MOST_CHARACTERS = 420
_STEPS = 6


def add_flags(parser: argparse.ArgumentParser) -> None:
    common_flags.add_overrides(parser)


def _functions() -> Iterator[tuple[str, str, str, str]]:
    """Yield the short, documented functions of the standard library.

    Each is given as its module, its qualified name, its docstring's summary, and its code without the docstring.
    """
    library = Path(sysconfig.get_path("stdlib"))
    packages = ("asyncio", "email", "http", "importlib", "logging", "multiprocessing", "unittest", "urllib")
    files = list(library.glob("[a-z]*.py"))
    for package in packages:
        files.extend(library.glob(f"{package}/*.py"))
    for file in sorted(files):
        module = ".".join(file.relative_to(library).with_suffix("").parts)
        tree = parse_source(file.read_bytes())
        scopes = [
            ("", tree.body),
            *((f"{node.name}.", node.body) for node in tree.body if isinstance(node, ast.ClassDef)),
        ]
        for prefix, scope in scopes:
            for node in scope:
                if not isinstance(node, ast.FunctionDef) or len(node.body) <= 1:
                    continue
                docstring = ast.get_docstring(node)
                if not docstring:
                    continue
                summary = " ".join(docstring.partition("\n\n")[0].split())
                node.body = node.body[1:]
                if not 4 <= len(summary.split()) <= 25:
                    continue
                code = ast.unparse(node)
                if 60 <= len(code) <= _MOST_CHARACTERS:
                    yield module, f"{module}.{prefix}{node.name}", summary, code


def write_corpus(folder: Path) -> None:
    """Write the demo's corpus, queries and judgements to `folder`, in BEIR's layout.

    A module falls wholly in one split, so tuning never sees a test module's docstrings.
    """
    unique = {name: (module, summary, code) for module, name, summary, code in _functions()}
    chosen: dict[str, list[str]] = {split: [] for split in _SIZES}
    # The answer to SAMPLE_QUERY comes first, so that it is sure to be chosen.
    for name in sorted(unique, key=lambda name: (name != "calendar.isleap", _hash(name))):
        split = ("train", "test", "train", "dev", "train", "test")[_hash(unique[name][0]) % 6]
        if len(chosen[split]) < _SIZES[split]:
            chosen[split].append(name)
    names = sorted(name for split in chosen.values() for name in split)
    files = {
        "corpus.jsonl": [
            json.dumps({"_id": name, "text": unique[name][2], "module": unique[name][0]}) for name in names
        ],
        "queries.jsonl": [json.dumps({"_id": f"q-{name}", "text": unique[name][1]}) for name in names],
        **{f"qrels/{split}.tsv": [f"q-{name}\t{name}\t1" for name in sorted(chosen[split])] for split in chosen},
    }
    (folder / "qrels").mkdir(parents=True, exist_ok=True)
    for name, lines in files.items():
        text = "\n".join(lines) + "\n"
        # An unchanged file is left alone, since another demo may be reading it.
        if not (folder / name).exists() or (folder / name).read_text() != text:
            (folder / name).write_text(text)


def _hash(text: str) -> int:
    """Return a 64-bit hash of a text, which is the same in every process."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])


def _command() -> str:
    """Return what the user must type to run Arno, since `make demo` installs it in a folder off the PATH."""
    return "arno" if shutil.which("arno") else os.path.relpath(Path(sys.executable).with_name("arno"))


def demo(arguments: argparse.Namespace) -> int:
    """Write the demo's corpus, run the research flow on it, and show a sample search. Return the run's exit status."""
    workspace = Workspace(arguments.site)
    folder = host.home() / "demo"
    print("Code search over Python's standard library: a docstring's summary is the query, its function the answer.")
    print(
        f"In {_STEPS} steps, Arno reads {sum(_SIZES.values())} functions, embeds them, tunes the model,\n"
        "embeds them again, scores both models, and publishes the better one. On two cores that takes\n"
        "about two minutes. The first time, it also downloads the model, which is 90 MB.\n",
        flush=True,
    )
    write_corpus(folder)
    options = launching.overrides(arguments, Launch(site=workspace.site, display=Display(expected_calls=_STEPS)))
    values = {"source": str(folder), "name": "demo", "sensitivity": "public"}
    error = launching.execute(flow_names.find_flow("research"), values, options)
    status = launching.report(arguments, workspace, options, error)
    if not status and not arguments.json:
        from arno.collection.search.searcher import search

        print(f'\n$ arno search demo "{SAMPLE_QUERY}" -k 3', flush=True)
        print_hits(search("demo", SAMPLE_QUERY, 3))
        print("\nTo write a flow of your own, follow docs/tutorial.md.")
        print(f"To search it in a browser, run this and open the link that it prints: {_command()} portal")
    return status
