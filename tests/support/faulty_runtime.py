"""A model server with no model, which stands for a GPU's runtime and fails as its model's `faults.json` says.

It is started as `faulty_runtime.py MODEL SOCKET_OR_PORT JOURNAL`, and notes each request in the file JOURNAL. A prompt may
hold `tokens=N` and `pause=SECONDS`, which is the time between two tokens.
"""

import asyncio
import json
import os
import re
import sys
from pathlib import Path

from aiohttp import web

MODEL = Path(sys.argv[1])
FAULTS = json.loads((MODEL / "faults.json").read_text())
JOURNAL = Path(sys.argv[3])
ALONE = asyncio.Lock()


def note(**facts):
    if JOURNAL.name != "null":
        with JOURNAL.open("a") as file:
            print(json.dumps({"pid": os.getpid(), "model": MODEL.name} | facts), file=file)


def event(data):
    return f"data: {json.dumps(data)}\n\n".encode()


async def chat(request):
    if b"all others wait" in await request.read():
        async with ALONE:
            await asyncio.sleep(1.5)
            return await answer(request)
    async with ALONE:
        pass
    return await answer(request)


async def answer(request):
    raw = await request.read()
    body = json.loads(raw)
    prompt = str(body["messages"][-1]["content"])
    is_probe = prompt == "Hello" and body.get("max_tokens") == 1
    if not is_probe:
        note(event="asked", raw=raw.decode(), authorization=request.headers.get("Authorization"))
    if JOURNAL.with_name(f"hung-{os.getpid()}").exists():
        await asyncio.sleep(3600)
    if (
        JOURNAL.with_name(f"dead-{os.getpid()}").exists()
        or (FAULTS.get("fails") and not is_probe)
        or "poison" in prompt
    ):
        print(f"RuntimeError: cannot answer {prompt}", flush=True)
        return web.json_response({"error": {"message": "the engine is dead"}}, status=500)
    wishes = {name: float(number) for name, number in re.findall(r"(tokens|pause)=([\d.]+)", prompt)}
    count = int(min(wishes.get("tokens", 3), body.get("max_tokens") or 10**6))
    words = [FAULTS.get("answer", "word") + " "] * count
    usage = {"prompt_tokens": 7, "completion_tokens": count, "total_tokens": 7 + count}
    head = {"id": "chat-1", "created": 0, "model": body["model"], "novel_field": {"kept": True}}
    if not is_probe and "slow" in FAULTS:
        await asyncio.sleep(FAULTS["slow"])
    try:
        if not body.get("stream"):
            await asyncio.sleep(count * wishes.get("pause", 0))
            choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "".join(words)}}
            return web.json_response(head | {"object": "chat.completion", "choices": [choice], "usage": usage})
        head["object"] = "chat.completion.chunk"
        reply = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await reply.prepare(request)
        await reply.write(event(head | {"choices": [{"index": 0, "delta": {"role": "assistant"}}]}))
        for word in words:
            await reply.write(event(head | {"choices": [{"index": 0, "delta": {"content": word}}]}))
            await asyncio.sleep(wishes.get("pause", 0))
        calls = [{"index": 0, "id": "1", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}]
        last = {"tool_calls": calls} if body.get("tools") else {}
        await reply.write(event(head | {"choices": [{"index": 0, "delta": last, "finish_reason": "stop"}]}))
        if (body.get("stream_options") or {}).get("include_usage"):
            await reply.write(event(head | {"choices": [], "usage": usage}))
        await reply.write(b"data: [DONE]\n\n")
        return reply
    except (asyncio.CancelledError, ConnectionError):
        note(event="left")
        raise


async def messages(request):
    text = [{"type": "text", "text": "word"}]
    return web.json_response({"type": "message", "content": text, "usage": {"input_tokens": 5, "output_tokens": 1}})


async def always_well(request):
    return web.json_response({"status": "ok"})


async def main():
    note(event="started", address=sys.argv[2])
    if FAULTS.get("cannot_load"):
        sys.exit("The weights do not fit this runtime.")
    await asyncio.sleep(FAULTS.get("loading", 0))
    app = web.Application(client_max_size=2**26)
    app.add_routes([web.post("/v1/chat/completions", chat), web.post("/v1/messages", messages)])
    app.add_routes([web.get("/health", always_well), web.post("/reset", always_well)])
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None)
    await runner.setup()
    place = sys.argv[2]
    site = (
        web.TCPSite(runner, "127.0.0.1", int(place), backlog=1024)
        if place.isdecimal()
        else web.UnixSite(runner, place, backlog=1024)
    )
    await site.start()
    await asyncio.Event().wait()


asyncio.run(main())
