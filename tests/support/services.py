"""These helpers start services whose runtime is quick and can be made to fail, and put them under load."""

import json
import shutil
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from arno.errors import ArnoError
from arno.namespace import services
from support.lab import until
from support.portals import client

CONFIG = {"architectures": ["LlamaForCausalLM"], "hidden_size": 64, "num_attention_heads": 4, "num_hidden_layers": 2}
CONFIG |= {"max_position_embeddings": 512, "dtype": "bfloat16"}


def write_weights(folder, **faults):
    """Write a folder that has the form of a chat model, with the `faults` that its runtime is to show."""
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(CONFIG))
    (folder / "model.safetensors").write_text(folder.name)
    (folder / "faults.json").write_text(json.dumps(faults))
    return folder


def runtime_table(folder, place="{socket}", name="quick", journal=None):
    """Return the site file's table for the faulty runtime, which is copied to `folder` and keeps its journal there."""
    program = shutil.copy(Path(__file__).with_name("faulty_runtime.py"), folder)
    command = [sys.executable, str(program), "{model}", place, journal or f"{folder}/journal.jsonl"]
    return f"[runtimes.{name}]\ncommand = {json.dumps(command)}\n"


def question(text="Hi", model="helper", **more):
    return {"model": model, "messages": [{"role": "user", "content": text}], **more}


def events_of(response):
    """Return the JSON events of a streamed answer."""
    return [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: {")]


class Served:
    """The services of a lab."""

    def __init__(self, lab):
        self.lab = lab
        self.url = None
        self.key = None

    def start(self, model, *words, name="helper", runtime="quick", expect=0):
        """Run `arno service start`, and keep the API's address and a key for it."""
        flags = [*(["--model", model] if model else []), *(["--runtime", runtime] if runtime else [])]
        answer = self.lab.arno("service", "start", name, *flags, *words, expect=expect)
        if not expect:
            self.url = answer.json["url"]
            self.key = self.lab.arno("service", "key", name).json["key"]
        return answer

    def client(self, key=None, **headers):
        return client(self.url, key or self.key, **headers)

    def ask(self, text="Hi", key=None, headers={}, **more):  # noqa: B006
        with self.client(key, **headers) as api:
            return api.post("chat/completions", json=question(text, **more))

    def view(self, name="helper"):
        return self.lab.arno("service", "list", name).json["services"][0]

    def plan(self, name="helper"):
        return services.plans(self.lab.workspace.storage)[name]

    def replicas(self, phase=None, name="helper"):
        storage = self.lab.workspace.storage
        state = services.find_state(storage, services.folders(storage)[name])
        return [entry for entry in state.replicas if phase in (None, entry.phase)]

    def journal(self, event):
        file = self.lab.folder / "journal.jsonl"
        notes = map(json.loads, file.read_text().splitlines() if file.exists() else ())
        return [note for note in notes if note["event"] == event]

    def requests(self, count):
        """Wait until the audit trail has at least `count` requests to models, and return them all."""

        def recorded():
            return self.lab.arno("audit", "--what", "serve").json["events"]

        until(lambda: len(recorded()) >= count, 30)
        return recorded()

    @contextmanager
    def under_load(self, people=4, text="tokens=5 pause=0.02"):
        """Have some people chat without a pause while the block runs, and yield the list of their responses."""
        responses = []
        is_over = threading.Event()

        def chat(number):
            with self.client() as api:
                while not is_over.is_set():
                    body = question(f"{text} {number} {len(responses)}", stream=bool(number % 2))
                    try:
                        responses.append(api.post("chat/completions", json=body))
                    except httpx.TransportError as error:
                        responses.append(httpx.Response(599, text=repr(error)))

        threads = [threading.Thread(target=chat, args=[number]) for number in range(people)]
        for thread in threads:
            thread.start()
        try:
            yield responses
        finally:
            is_over.set()
            for thread in threads:
                thread.join()

    def close(self):
        """Stop every service. Their portal then ends by itself."""
        with suppress(ArnoError):
            for name, plan in services.plans(self.lab.workspace.storage).items():
                if not plan.within_run:
                    self.lab.text("service", "stop", name, expect=None)


def failures(responses):
    """Return what was said in each response that was refused or whose stream reported an error."""
    return [each.text[-300:] for each in responses if each.status_code != 200 or '"error"' in each.text]
