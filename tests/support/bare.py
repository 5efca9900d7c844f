"""These helpers run a command both under `arno exec` and bare, and write projects that know nothing of Arno."""

import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from arno.namespace.layout import PRINTED_FILES

NANO_COMMAND = "python", "train.py", "config/tiny.py", "--learning_rate=0.5"


@dataclass
class Executed:
    """This holds the state of an `arno exec`, the text of each file of its output, and its standard error."""

    state: str
    files: dict
    err: str


def files_of(folder):
    """Return the text of every file under `folder`, by its relative path."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text(errors="replace") for path in paths}


def arno_exec(lab, *words, flags=()):
    """Run a command under `arno exec` with `flags`, fetch its output, and return an Executed."""
    answer = lab.text("exec", "--json", *flags, "--", *words)
    with tempfile.TemporaryDirectory() as folder:
        lab.text("get", answer.json["id"], "--to", f"{folder}/got")
        return Executed(answer.states[0], files_of(Path(folder, "got")), answer.err)


def run_bare(project, words):
    """Run a command without Arno in a copy of `project`, and return the text of each file that it makes or changes.

    What the command prints is included, under the names of the files in which Arno would keep it.
    """
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(shutil.copytree(project, f"{folder}/project", symlinks=True))
        before = files_of(copy)
        variables = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
        done = subprocess.run(words, cwd=copy, env=variables, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert not done.returncode, done.stderr
        written = {name: text for name, text in files_of(copy).items() if text != before.get(name)}
    printed = zip(PRINTED_FILES, (done.stdout, done.stderr), strict=True)
    return written | {name: text for name, text in printed if text}


def write_nano_project(lab):
    """Write a trainer whose settings are run with `exec`, and whose data is found from `__file__`."""
    lab.write(
        "train.py",
        """
        import json, os
        import numpy as np
        from model import loss_of
        out_dir, dataset, max_iters, learning_rate = "out", "web", 100, 0.1
        exec(open("configurator.py").read())
        data_dir = os.path.join(os.path.dirname(os.path.abspath(__file__)), "data", dataset)
        data = np.memmap(os.path.join(data_dir, "train.bin"), dtype=np.uint8, mode="r")
        meta_path = os.path.join(data_dir, "meta.json")
        vocabulary = json.load(open(meta_path))["size"] if os.path.exists(meta_path) else 50304
        os.makedirs(out_dir, exist_ok=True)
        for step in range(max_iters):
            print(f"iter {step}: loss {(loss := loss_of(data, vocabulary, learning_rate * step)):.4f}")
        with open(os.path.join(out_dir, "ckpt.txt"), "w") as file:
            file.write(str(loss))
        """,
    )
    lab.write("model.py", "def loss_of(data, size, trained): return float(data.mean()) / size / (1 + trained)")
    lab.write(
        "configurator.py",
        """
        import sys
        from ast import literal_eval
        for word in sys.argv[1:]:
            print("Overriding with", word)
            if word.startswith("--"):
                name, value = word[2:].split("=")
                globals()[name] = literal_eval(value)
            else:
                exec(open(word).read())
        """,
    )
    lab.write("config/tiny.py", "dataset = 'letters'\nmax_iters = 3\nout_dir = 'out-letters'")
    lab.write("config/other.py", "max_iters = 9")
    lab.write("data/letters/train.bin", "abcabc")
    lab.write("data/letters/meta.json", '{"size": 65}')
    lab.write("data/other/train.bin", "zzz")


def write_hydra_app(lab):
    """Write a Hydra program that prints its settings, with a small and a large model to choose from."""
    lab.write(
        "app.py",
        """
        import hydra
        from omegaconf import OmegaConf

        @hydra.main(version_base=None, config_path="conf", config_name="config")
        def main(settings):
            print(OmegaConf.to_yaml(settings, resolve=True))

        main()
        """,
    )
    lab.write("conf/config.yaml", "defaults:\n  - model: small\n  - _self_\nseed: ${oc.env:RUN_SEED,0}\n")
    lab.write("conf/model/small.yaml", "layers: 2\n")
    lab.write("conf/model/large.yaml", "layers: 12\n")
