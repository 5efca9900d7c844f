"""The command line of each runtime."""

import json
import os
import secrets
import shutil
import socket
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from arno import Refused
from arno.system import host
from arno.tasks.service import dialects, service_needs
from arno.tasks.service.dialects import Body

_INNER_PORT = 8000  # Within a network of its own, any port is free.


@dataclass(frozen=True)
class Setting:
    """All that a runtime is to be started with."""

    service: str
    kind: str
    weights: Path
    adapters: dict[str, Path]
    gguf: Path | None
    precision: str
    context: int
    slots: int
    cache_bytes: int
    cpus: int
    gpus: int
    gpu_share: float | None  # Where the GPU shares the machine's memory, the part of all that memory that it may take.
    folder: Path  # Only this user can enter it.
    has_private_loopback: bool
    runtime: dict[str, Any]  # The site's `[runtimes.NAME]`, with the name.
    nodes: int = 1  # The replica's `gpus` are spread over so many nodes.

    @property
    def socket(self) -> Path:
        return self.folder / "api.sock"

    @property
    def whole_slots(self) -> int:
        """How many slots the reserved cache holds, for a runtime that gives each slot the whole context at once."""
        return service_needs.whole_slots(self.slots)

    def program(self, usual: str) -> str:
        """Return the runtime's program, and refuse if it is not installed here."""
        if not (found := shutil.which(self.runtime["program"] or usual)):
            raise Refused(
                f"{self.runtime['program'] or usual} is not installed on {host.name()}. "
                f'Give its path in the site file, as program under [runtimes."{self.runtime["name"]}"].'
            )
        return found


@dataclass(frozen=True)
class Launch:
    """How to start a runtime, and how to talk to it."""

    name: str
    command: Sequence[object]
    variables: dict[str, str] = field(default_factory=dict)
    port: int | None = None  # Where it listens on loopback, if it is not reached by the setting's socket.
    key: str | None = None
    adapt: Callable[[str, Body], Body] | None = None  # This is given a request's path and body, and may refuse it.


def launch(setting: Setting) -> Launch:
    """Return how to start the setting's runtime."""
    name = setting.runtime["name"]
    if name == "automatic":
        name = "vllm" if setting.gpus and shutil.which(setting.runtime["program"] or "vllm") else "transformers"
    if setting.nodes > 1:
        return _across_nodes(name, setting)
    if setting.runtime["command"]:
        return _of_the_site(name, setting)
    built_in = {"vllm": _vllm, "llama.cpp": _llama_cpp, "ollama": _ollama, "transformers": _transformers}
    return built_in[name](setting)


def _across_nodes(name: str, setting: Setting) -> Launch:
    """Return how to start vLLM on a Ray cluster over the replica's nodes, and refuse any other runtime."""
    if name != "vllm" or setting.runtime["command"]:
        raise Refused(
            f"The model takes {setting.nodes} nodes here, and only vLLM can serve across nodes, not {name}. "
            "Install vLLM there, give a lower --precision, or choose a target with more GPUs in one node."
        )
    gpus = max(setting.gpus, setting.nodes)  # Nominal GPUs count as none.
    cache_on_a_gpu = setting.cache_bytes // gpus  # vLLM takes the size of the cache for each GPU.
    alone = _vllm(replace(setting, gpus=gpus, cache_bytes=cache_on_a_gpu))
    command = [sys.executable, "-P", "-m", "arno.tasks.service.with_ray", *alone.command]
    variables = {"VLLM_NO_USAGE_STATS": "1"}  # The launcher gives each node its own VLLM_HOST_IP.
    return Launch("vllm", [*command, "--distributed-executor-backend", "ray"], variables)


def _vllm(setting: Setting) -> Launch:
    command: list[object] = [setting.program("vllm"), "serve", setting.weights, "--uds", setting.socket]
    command += ["--served-model-name", setting.service, "--disable-uvicorn-access-log"]
    command += ["--max-num-seqs", setting.slots, "--tensor-parallel-size", max(1, setting.gpus)]
    command += ["--runner", "pooling"] if setting.kind == "embeddings" else ["--max-model-len", setting.context]
    command += {
        "auto": [],
        "float32": ["--dtype", "float32"],
        "bfloat16": ["--dtype", "bfloat16"],
        "8bit": ["--quantization", "fp8"],
        "4bit": ["--quantization", "bitsandbytes"],
    }[setting.precision]
    if setting.gpu_share:  # vLLM would take nine tenths of all the machine's memory for its cache.
        command += ["--gpu-memory-utilization", f"{setting.gpu_share:.3f}"]
        if setting.cache_bytes:
            command += ["--kv-cache-memory-bytes", setting.cache_bytes]
    if setting.adapters:
        ranks = [json.loads((path / "adapter_config.json").read_bytes())["r"] for path in setting.adapters.values()]
        rank = next((size for size in (8, 16, 32, 64, 128, 256) if size >= max(ranks)), 512)
        command += ["--enable-lora", "--max-lora-rank", rank, "--max-loras", min(len(ranks), 8), "--lora-modules"]
        command += [f"{setting.service}:{name}={path}" for name, path in setting.adapters.items()]
    command += setting.runtime["options"]
    return Launch("vllm", command, {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"})


def _llama_cpp(setting: Setting) -> Launch:
    command: list[object] = [setting.program("llama-server"), "--model", setting.gguf, "--host", setting.socket]
    command += ["--alias", setting.service, "--jinja", "--no-webui", "--no-slots", "--offline"]
    command += ["--threads", setting.cpus, "--parallel", setting.whole_slots]
    command += ["--ctx-size", setting.context * setting.whole_slots, "--cache-ram", 0]
    command += ["--gpu-layers", 999 if setting.gpus else 0, *setting.runtime["options"]]
    return Launch("llama.cpp", command)


def _ollama(setting: Setting) -> Launch:
    program = setting.program("ollama")
    (setting.folder / "Modelfile").write_text(f"FROM {setting.gguf}\n")
    port = _free_port() if setting.has_private_loopback else _INNER_PORT
    variables = {
        "OLLAMA_HOST": f"127.0.0.1:{port}",
        "OLLAMA_MODELS": "models",
        "HOME": ".",
        "OLLAMA_CONTEXT_LENGTH": str(setting.context),
        "OLLAMA_NUM_PARALLEL": str(setting.whole_slots),
        "OLLAMA_KEEP_ALIVE": "-1",
        "OLLAMA_NO_CLOUD": "1",
    }
    # The script starts the server, waits until it answers, and gives it the model under the name "served".
    script = '"$0" serve & until "$0" list >/dev/null 2>&1; do kill -0 $! || exit; sleep 0.2; done; '
    script += '"$0" create served --file "$1" >/dev/null 2>create.log || { tail -c 1000 create.log; exit 1; }; wait $!'
    command = ["bash", "-c", script, program, setting.folder / "Modelfile"]
    adapt = dialects.for_ollama(setting.weights, setting.context)
    return _at_port("ollama", setting, command, variables, port, adapt=adapt)


def _transformers(setting: Setting) -> Launch:
    module = "transformers_server" if setting.kind == "chat" else "embedding_server_main"
    order = {
        "service": setting.service,
        "weights": str(setting.weights),
        "adapters": {name: str(path) for name, path in setting.adapters.items()},
        "socket": str(setting.socket),
        "precision": setting.precision,
        "context": setting.context,
        "gpus": setting.gpus,
    }
    # A worker may have Arno on its path and not installed.
    variables = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OMP_NUM_THREADS": str(setting.cpus)}
    command = [sys.executable, "-P", "-m", f"arno.tasks.service.{module}", json.dumps(order)]
    adapt = dialects.for_transformers if setting.kind == "chat" else None
    return Launch("transformers", command, variables, adapt=adapt)


def _of_the_site(name: str, setting: Setting) -> Launch:
    """Return how to start a server whose command the site file gives."""
    runtime = setting.runtime
    is_on_loopback = runtime["key_variable"] or setting.has_private_loopback
    port = _free_port() if is_on_loopback else _INNER_PORT
    values = {"model": setting.gguf or setting.weights, "name": setting.service, "socket": setting.socket, "port": port}
    values |= {"context": setting.context, "slots": setting.slots, "gpus": setting.gpus, "cpus": setting.cpus}

    def filled(word: str) -> str:
        for placeholder, value in values.items():
            word = word.replace(f"{{{placeholder}}}", str(value))
        return word

    command = [filled(word) for word in (*runtime["command"], *runtime["options"])]
    variables = {variable: filled(word) for variable, word in runtime["variables"].items()}
    if "{socket}" in " ".join([*runtime["command"], *runtime["variables"].values()]):
        return Launch(name, command, variables)
    if runtime["key_variable"]:
        key = secrets.token_hex(24)
        return Launch(name, command, variables | {runtime["key_variable"]: key}, port=port, key=key)
    return _at_port(name, setting, command, variables, port)


def _at_port(
    name: str, setting: Setting, command: Sequence[object], variables: dict[str, str], port: int, **more: Any
) -> Launch:
    """Return how to start a server that listens at a port and has no key, so that no other user can reach it."""
    if setting.has_private_loopback:
        return Launch(name, command, variables, port=port, **more)
    enclosure = [sys.executable, "-I", Path(__file__).with_name("private_network.py"), setting.socket, port]
    return Launch(name, [*enclosure, *command], variables, **more)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]
