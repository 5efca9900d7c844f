"""These helpers start a portal in a process of its own, and talk to it."""

import asyncio
import json
import os
import socket
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import httpx

from support.lab import opened, unavailable, until

OIDC_PROVIDER = Path(os.environ.get("ARNO_TESTBED_OIDC", "/opt/arno-testbed/oidc"), "bin/oidc-provider-mock")
OPEN_WEBUI = Path(os.environ.get("ARNO_TESTBED_SERVERS", "/opt/arno-testbed/servers"), "open-webui/bin/open-webui")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def client(base, token=None, **headers):
    """Return an HTTP client for the address `base`, which sends `headers` and any bearer `token`."""
    if token:
        headers["Authorization"] = f"Bearer {token}"
    return httpx.Client(base_url=base, headers=headers, trust_env=False, timeout=120)


def await_answer(driver, url, seconds=200):
    """Wait until `url` answers with success, and fail with the driver's log if its process ends first."""

    def answers():
        assert driver.process.poll() is None, driver.err
        with suppress(httpx.TransportError):
            return httpx.get(url, trust_env=False).is_success

    until(answers, seconds)


def start(lab, *words, port=None, **env):
    """Start `arno portal` and wait until it answers. Return its address, and the link that it printed."""
    port = port or free_port()
    driver = lab.spawn(sys.executable, "-m", "arno", "portal", "--port", port, *words, env=os.environ | env)
    await_answer(driver, f"http://127.0.0.1:{port}/healthz")
    return f"http://127.0.0.1:{port}", driver._text(0).split()[-1]


def start_provider(lab, people):
    """Start a mock OpenID provider, and return its address. `people` maps each user's name to their groups."""
    if not OIDC_PROVIDER.exists():
        unavailable("oidc-provider-mock is not installed. As root: make testbed-install")
    flags = []
    for name, groups in people.items():
        flags += ["--user-claims", json.dumps({"sub": name, "email": f"{name}@example.org", "groups": groups})]
    port = free_port()
    driver = lab.spawn(OIDC_PROVIDER, "--port", port, *flags)
    await_answer(driver, f"http://127.0.0.1:{port}/.well-known/openid-configuration")
    return f"http://127.0.0.1:{port}"


def start_open_webui(lab, folder, api, key):
    """Start the real Open WebUI with the OpenAI API at `api`, and return a client of its first user."""
    if not OPEN_WEBUI.exists():
        unavailable("Open WebUI is not installed. As root: make test-long")
    port = free_port()
    settings = {"DATA_DIR": str(folder), "WEBUI_SECRET_KEY": uuid.uuid4().hex * 2, "OPENAI_API_KEY": key}
    settings |= dict.fromkeys(("OFFLINE_MODE", "SCARF_NO_ANALYTICS", "ENABLE_FORWARD_USER_INFO_HEADERS"), "true")
    settings |= dict.fromkeys(("ANONYMIZED_TELEMETRY", "ENABLE_OLLAMA_API", "ENABLE_VERSION_UPDATE_CHECK"), "false")
    settings |= {"OPENAI_API_BASE_URL": api, "RAG_OPENAI_API_BASE_URL": api, "RAG_EMBEDDING_ENGINE": "openai"}
    (folder / "static").mkdir()
    settings["STATIC_DIR"] = str(folder / "static")  # It would otherwise write to its own installation.
    program = lab.spawn(OPEN_WEBUI, "serve", "--host=127.0.0.1", f"--port={port}", env=os.environ | settings)
    await_answer(program, f"http://127.0.0.1:{port}/health", 900)
    account = {"name": "Ada", "email": "ada@example.org", "password": uuid.uuid4().hex}
    token = client(f"http://127.0.0.1:{port}").post("/api/v1/auths/signup", json=account).json()["token"]
    return client(f"http://127.0.0.1:{port}", token)


def call_tools(calls, base=None, token=None, **headers):
    """Make MCP calls, each a tool's name and its arguments, through the official SDK: over HTTP, or else over stdio.

    HTTP is used if `base` is given. Return the names of all the tools, and for each call its result or its error's
    text.
    """
    import httpx2
    from mcp import Client, StdioServerParameters, stdio_client
    from mcp.client.streamable_http import streamable_http_client

    async def talk():
        if base:
            http = httpx2.AsyncClient(
                headers={"Authorization": f"Bearer {token}"} | headers, trust_env=False, timeout=120
            )
            transport = streamable_http_client(f"{base}/mcp", http_client=http)
        else:
            command = StdioServerParameters(
                command=sys.executable, args=["-m", "arno", "portal", "--stdio"], env=dict(os.environ)
            )
            transport = stdio_client(command, errlog=sys.__stderr__)
        async with Client(transport) as session:
            names = [tool.name for tool in (await session.list_tools()).tools]
            results = [await session.call_tool(name, arguments) for name, arguments in calls]
        return names, [each.content[0].text if each.is_error else each.structured_content for each in results]

    return asyncio.run(talk())


def records(zone):
    """Return the audit events in the folder `zone` that have a route, in the order of their times."""
    events = [json.loads(opened(file.read_bytes()))["predicate"] for file in zone.glob("audit/*/*/*.json")]
    return sorted((event for event in events if event["route"]), key=lambda event: event["time"])
