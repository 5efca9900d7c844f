"""A service with two replicas on Slurm, to which some people chat without a pause while the faults come."""

import json
import os
import random
import shutil
import sys
import threading
from collections import Counter
from pathlib import Path

import httpx

from arno import Site
from arno.engine.workspace import Workspace
from arno.namespace import services
from infra.chaos.drivers import kill_driver_of
from infra.chaos.faults import kill_one, processes_of_job
from infra.chaos.people import Command, Person
from infra.chaos.troubles import Troubles
from infra.testbed.campus import HERE, Campus
from infra.testbed.daemons import wait_for

_NAME = "helper"
_PEOPLE = 4
_TOKENS = 5
_MODEL = {"architectures": ["LlamaForCausalLM"], "hidden_size": 64, "num_attention_heads": 4, "num_hidden_layers": 2}


def runtime_table(campus: Campus) -> str:
    """Return the site file's table for the tests' model server, which has no model and so needs little of a core."""
    program = shutil.copy(HERE.parents[1] / "tests/support/faulty_runtime.py", campus.folder)
    command = [sys.executable, str(program), "{model}", "{socket}", os.devnull]
    return f"\n[runtimes.quick]\ncommand = {json.dumps(command)}\n"


def _write_model(folder: Path) -> None:
    """Write a folder that has the form of a chat model."""
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(_MODEL | {"max_position_embeddings": 512, "dtype": "bfloat16"}))
    (folder / "model.safetensors").write_text("weights")
    (folder / "faults.json").write_text("{}")


class Service:
    """A service is under load until `close`. `answers` counts how its requests ended."""

    def __init__(self, campus: Campus, owner: Person) -> None:
        self.campus = campus
        self.owner = owner
        self.project = campus.add_project("service")
        self.workspace = Workspace(Site.load(project=self.project), patient=True)
        self.answers = Counter[str]()
        self.troubles = Troubles()
        self.over = threading.Event()
        model = campus.folder / "chat-model"
        _write_model(model)
        settings = ("--runtime", "quick", "--target", "xe9640", "--least-replicas", 2, "--most-replicas", 2)
        self.url = self._do("start", _NAME, "--model", model, *settings)["url"]
        self.key = self._do("key", _NAME)["key"]
        self.threads = [self.troubles.start_thread(self._chat, number) for number in range(_PEOPLE)]

    def _do(self, *words: object) -> dict:
        """Run a command of `arno service` as the owner, and return its JSON."""
        return Command(self.owner, "service", *words, "--project", self.project, "--json").result()

    def _state(self) -> services.ServiceState:
        storage = self.workspace.storage
        state = services.find_state(storage, services.folders(storage)[_NAME])
        assert state
        return state

    def _ready_jobs(self) -> list[str]:
        """Return the names of the jobs of the replicas that answer."""
        return [entry.job for entry in self._state().replicas if entry.phase == "ready" and entry.job]

    def _chat(self, number: int) -> None:
        """Ask question after question until the service closes. Every second person asks for a stream."""
        headers = {"Authorization": f"Bearer {self.key}"}
        with httpx.Client(base_url=self.url, headers=headers, trust_env=False, timeout=300) as client:
            while not self.over.wait(0.5):
                messages = [{"role": "user", "content": f"tokens={_TOKENS} pause=0.2 {self.answers.total()}"}]
                question = {"model": _NAME, "messages": messages, "stream": bool(number % 2)}
                with self.troubles.noting():
                    self._judge(client.post("chat/completions", json=question))

    def _judge(self, response: httpx.Response) -> None:
        """Count a response if it is whole, or fails in a way that the manual allows. Otherwise note a trouble."""
        if response.status_code == 200 and "lost before its answer ended" in response.text:
            self.answers["cut, with an error"] += 1
        elif response.status_code == 200 and response.text.count("word ") == _TOKENS:
            self.answers["whole"] += 1
        elif response.status_code == 503 and "Retry-After" in response.headers:
            self.answers["asked to come back"] += 1
        else:
            self.troubles.add(f"The service answered {response.status_code}: {response.text[-300:]}")

    def kill_replica(self, generator: random.Random) -> bool:
        """Kill one process of a replica that answers, and return whether there was one."""
        jobs = self._ready_jobs()
        return bool(jobs) and kill_one(generator, processes_of_job(generator.choice(jobs)))

    def kill_driver(self) -> bool:
        """Kill the service's driver, which its portal is to start again, and return whether it was alive."""
        return kill_driver_of(self.workspace.index, self._state().run)

    def close(self) -> None:
        """End the load, check that the service is whole again, stop it, and check that it leaves no job."""
        self.over.set()
        for thread in self.threads:
            thread.join(300)
        with self.troubles.noting():
            wait_for(lambda: len(self._ready_jobs()) == 2, "the service to have two replicas again")
        with self.troubles.noting():
            self._do("stop", _NAME)
            wait_for(lambda: "replica" not in self.campus.run("squeue", "-h", "-o", "%j"), "the replicas to be gone")
