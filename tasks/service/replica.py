"""The step that is one replica: it starts a runtime, and offers it to the service's callers until it is stopped."""

import asyncio
import os
import re
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
from collections import deque
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

from arno import ArnoError, Context, Ref, step
from arno.services.replica_side import Endpoint, Registration
from arno.system import host, processes
from arno.tasks.service import gguf as converting
from arno.tasks.service import runtimes
from arno.tasks.service.runtimes import Launch, Setting

_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "TQDM_DISABLE": "1"}
_ERROR_NAME = re.compile(r"\b[A-Z][A-Za-z]*(?:Error|Exception)\b(?=:)")


@step(id="arno.tasks.service.replica.replica", version=1, preload=[])
def replica(ctx: Context, order: dict[str, Any], weights: Ref, adapters: dict[str, Ref], gguf: Ref | None) -> None:
    """Serve a model until this call is cancelled. Fail if the runtime ends, or stops answering."""
    # A socket's path has room for about a hundred bytes, which the step's own scratch folder may pass.
    with tempfile.TemporaryDirectory(prefix="arno-", dir="/tmp") as private:
        is_unified = ctx.gpus and ctx.target in order["unified_memories"]
        setting = Setting(
            service=order["service"],
            weights=ctx.path(weights),
            adapters={name: ctx.path(adapter) for name, adapter in adapters.items()},
            gguf=ctx.path(gguf) / converting.FILE if gguf else None,
            cpus=ctx.cpus,
            gpus=ctx.gpus,
            nodes=ctx.nodes,
            gpu_share=order["gpu_memory"] / host.memory("MemTotal") if is_unified else None,
            folder=Path(private),
            has_private_loopback=ctx.target in order["private_loopbacks"],
            runtime=order["runtime"],
            **order["model"],
        )
        asyncio.run(_serve(order, setting, runtimes.launch(setting), ctx.scratch))


class _Output:
    """What a runtime prints. Once people use it, that may quote them, so only the names of its errors are kept."""

    def __init__(self) -> None:
        self.is_private = False
        self.last_lines: deque[str] = deque(maxlen=3)
        self.errors: deque[str] = deque(maxlen=3)

    async def follow(self, stream: asyncio.StreamReader) -> None:
        """Read the runtime's output until it ends. Print it, or with `is_private` keep only the names of errors."""
        while data := await stream.read(2**16):
            text = data.decode(errors="replace")
            if self.is_private:
                self.errors += _ERROR_NAME.findall(text)
            else:
                sys.stdout.write(text)
                self.last_lines += filter(str.strip, text.splitlines())

    def last_words(self) -> str:
        """Return what may be told of the end of the runtime's output, for the message of a failure."""
        if self.is_private:
            return f"Its last errors were: {', '.join(self.errors)}." if self.errors else ""
        return "\n".join(["It printed:", *self.last_lines])


async def _serve(order: dict[str, Any], setting: Setting, launch: Launch, scratch: Path) -> None:
    """Run the runtime behind its front. After TERM, finish the open requests and return."""
    import aiohttp

    from arno.tasks.service.front import Front
    from arno.tasks.service.health import Health

    registration = Registration(order["folder"], order["id"], launch.name)
    is_told_to_stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, is_told_to_stop.set)
    process = await asyncio.create_subprocess_exec(
        *map(str, launch.command),
        env=os.environ | _OFFLINE | launch.variables,
        cwd=scratch,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,  # A signal for the job must leave it running until the open requests are answered.
        preexec_fn=processes.die_with_parent,
    )
    output = _Output()
    endpoints: list[Endpoint] = []
    connector = aiohttp.TCPConnector(limit=0) if launch.port else aiohttp.UnixConnector(str(setting.socket), limit=0)
    headers = {"Content-Type": "application/json"}
    if launch.key:
        headers["Authorization"] = f"Bearer {launch.key}"
    session = aiohttp.ClientSession(
        f"http://127.0.0.1:{launch.port or 80}", connector=connector, headers=headers, timeout=aiohttp.ClientTimeout()
    )
    front = Front(launch, session, registration)
    health = Health(front, setting.service, setting.kind, order["stall_seconds"])

    async def watch_the_process() -> None:
        """Wait for the runtime's process to end, and raise an error unless the replica was told to stop."""
        assert process.stdout
        following = asyncio.ensure_future(output.follow(process.stdout))
        while process.returncode is None:  # `wait` would also wait for its children, which hold the same pipe.
            await asyncio.sleep(0.1)
        await asyncio.wait([following], timeout=1)
        if not is_told_to_stop.is_set():
            raise ArnoError(f"{launch.name} ended with status {process.returncode}. {output.last_words()}".strip())

    async def answer() -> None:
        """Start taking requests once the runtime is ready, and raise an error when it no longer answers."""
        await health.until_ready()
        output.is_private = True
        endpoints.append(await _listen(front.handle, setting.folder, order["is_only_for_this_machine"], stack))
        print(f"{launch.name} answers. What it prints from here on is not kept, since that may quote a prompt.")
        await health.watch()

    async def announce() -> None:
        """Keep the replica's note up to date, until it is told to stop and its open requests are answered."""
        while not (is_told_to_stop.is_set() and not front.open_requests):
            front.is_closing = is_told_to_stop.is_set()
            endpoint = None if front.is_closing else next(iter(endpoints), None)
            with suppress(ArnoError, OSError):  # The replica goes on answering while the storage is away.
                await asyncio.to_thread(registration.announce, endpoint, front.is_idle)
            await asyncio.sleep(0.2)

    async with session, AsyncExitStack() as stack:
        tasks = [asyncio.ensure_future(each) for each in (watch_the_process(), answer(), announce())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            front.is_closing = True
            for task in tasks:
                task.cancel()
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(ArnoError, OSError):
                registration.leave()


async def _listen(handle: Any, folder: Path, is_only_for_this_machine: bool, stack: AsyncExitStack) -> Endpoint:
    """Take requests over TLS at a free port, with a certificate that is made for this attempt alone."""
    from aiohttp import web

    key = folder / "key.pem"
    certificate = folder / "certificate.pem"
    # A worker need not have the cryptography package, and every machine with TLS has this program.
    making = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
    making += ["-subj", "/CN=replica", "-days", "3650", "-keyout", str(key), "-out", str(certificate)]
    subprocess.run(making, check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, key)
    key.unlink()
    listener = socket.create_server(("127.0.0.1" if is_only_for_this_machine else "0.0.0.0", 0), backlog=1024)
    runner = web.ServerRunner(web.Server(handle, access_log=None, handler_cancellation=True), shutdown_timeout=0.5)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.SockSite(runner, listener, ssl_context=tls, backlog=1024).start()
    hosts = ["127.0.0.1"] if is_only_for_this_machine else _own_addresses()
    return Endpoint(hosts=tuple(hosts), port=listener.getsockname()[1], certificate=certificate.read_text())


def _own_addresses() -> list[str]:
    """Return this machine's address, which is all that others know of a pod, and then its name."""
    with suppress(OSError):
        return [socket.gethostbyname(socket.gethostname()), socket.gethostname()]
    return ["127.0.0.1", socket.gethostname()]
