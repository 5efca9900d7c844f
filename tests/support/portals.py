"""A portal in a process of its own, and the programs that talk to it."""

import asyncio
import json
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

import httpx

from support.lab import opened, unavailable, until

OIDC_PROVIDER = Path(os.environ.get("ARNO_TESTBED_OIDC", "/opt/arno-testbed/oidc"), "bin/oidc-provider-mock")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def client(base, token=None, **headers):
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=base, headers=headers, trust_env=False, timeout=120)


def await_answer(driver, url, seconds=200):
    def answers():
        assert driver.process.poll() is None, driver.err
        with suppress(httpx.TransportError):
            return httpx.get(url, trust_env=False).is_success

    until(answers, seconds)


def start(lab, *words, port=None, **env):
    """Gives its address, and the link that it printed."""
    port = port or free_port()
    driver = lab.spawn(sys.executable, "-m", "arno", "portal", "--port", port, *words, env=os.environ | env)
    await_answer(driver, f"http://127.0.0.1:{port}/healthz")
    return f"http://127.0.0.1:{port}", driver._text(0).split()[-1]


def start_provider(lab, people):
    """`people` has each one's groups."""
    if not OIDC_PROVIDER.exists():
        unavailable("oidc-provider-mock is not installed. As root: make testbed-install")
    claims = [json.dumps({"sub": name, "email": f"{name}@example.org", "groups": people[name]}) for name in people]
    port = free_port()
    driver = lab.spawn(OIDC_PROVIDER, "--port", port, *(word for each in claims for word in ("--user-claims", each)))
    await_answer(driver, f"http://127.0.0.1:{port}/.well-known/openid-configuration")
    return f"http://127.0.0.1:{port}"


def call_tools(calls, base=None, token=None, **headers):
    """Through the official SDK: over HTTP, or with no `base` over stdio. Gives the tools' names, and each result."""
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
    events = [json.loads(opened(file.read_bytes()))["predicate"] for file in zone.glob("audit/*/*/*.json")]
    return sorted((event for event in events if event["route"]), key=lambda event: event["time"])
