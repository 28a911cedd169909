"""An OpenAI-compatible server on loopback, whose times and faults the URL's path sets.

It prints its ports. A base such as /first=0.02/gap=0.005/slots=1/v1 has these settings:

    first, gap   the seconds to the first token, and to each later one
    slots        how many requests it serves at once; the others wait
    queue        it answers 429 where so many wait already
    group        the tokens in a chunk
    tokens       it ends each text after so many
    context      it reads only so many words of a prompt
    thinks       so many of its tokens are reasoning
    caches       a prompt whose first words it has seen takes no time to its first token
    key          the key that it wants
    fault, after, every   what goes wrong, in each n-th request after so many
    strict, plain, silent, models   it refuses unknown fields, lacks chat, counts no tokens, lists n

GET /log gives all requests so far.
"""

import asyncio
import collections
import json
import selectors
import ssl
import sys
import time
from http import HTTPStatus

LOG, SEEN = [], set()
COUNTS, WAITING, SLOTS = collections.Counter(), collections.Counter(), {}
STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def answer(writer, status, value, more=""):
    body = json.dumps(value).encode()
    head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nContent-Type: application/json\r\n"
    writer.write(f"{head}{more}Content-Length: {len(body)}\r\n\r\n".encode() + body)


def chunk(value):
    data = b"data: %s\n\n" % (value if isinstance(value, bytes) else json.dumps(value).encode())
    return b"%x\r\n%s\r\n" % (len(data), data)


def piece(text, is_chat, field="content", finish=None):
    choice = {"delta": {field: text}} if is_chat else {"text": text}
    return chunk({"choices": [{"index": 0, **choice, "finish_reason": finish}]})


async def stream(writer, settings, asked, fault, began):
    is_chat, group = "messages" in asked, int(settings.get("group", 1))
    prompt = json.dumps(asked["messages"][-1]["content"] if is_chat else asked["prompt"])
    is_cached = "caches" in settings and prompt[:24] in SEEN
    SEEN.add(prompt[:24])
    first_s, gap_s = (
        0 if is_cached else float(settings.get("first", 0)),
        float(settings.get("gap", 0)),
    )
    most = asked.get("max_tokens") or asked["max_completion_tokens"]
    count = 10**9 if fault == "endless" else min(most, int(settings.get("tokens", most)))
    writer.write(STREAM + piece("", is_chat))
    usual = piece(" word" * group, is_chat)
    for number in range(group - 1, count, group):
        if first_s or gap_s:
            await asyncio.sleep(began + first_s + gap_s * number - time.monotonic())
        thinks = number < int(settings.get("thinks", 0))
        writer.write(piece(" hm", is_chat, "reasoning_content") if thinks else usual)
        if fault == "cut":
            raise ConnectionError
        if fault == "stall":
            await asyncio.sleep(3600)
        if fault == "error":
            writer.write(chunk({"error": {"message": "out of memory"}}))
        await writer.drain()
    words = min(len(prompt.split()), int(settings.get("context", 10**9)))
    usage = {"prompt_tokens": words, "completion_tokens": count, "total_tokens": words + count}
    usage["prompt_tokens_details"] = {"cached_tokens": words if is_cached else 0}
    writer.write(piece("", is_chat, finish="length" if count == most else "stop"))
    counted = b"" if "silent" in settings else chunk({"choices": [], "usage": usage})
    writer.write(counted + chunk(b"[DONE]") + b"0\r\n\r\n")


async def complete(writer, base, settings, asked, began):
    COUNTS[base] += 1
    late = COUNTS[base] - int(settings.get("after", 0))
    fault = (
        settings.get("fault", "") if late > 0 and late % int(settings.get("every", 1)) == 0 else ""
    )
    if fault.isdigit():
        there = f"Location: http://127.0.0.1:{PORTS[1]}/elsewhere\r\n"
        return answer(writer, int(fault), {"error": {"message": "not now"}}, there)
    if "strict" in settings and "ignore_eos" in asked:
        return answer(writer, 422, {"detail": "Unexpected fields"})
    slots = SLOTS.setdefault(base, asyncio.Semaphore(int(settings.get("slots", 10**6))))
    if WAITING[base] >= int(settings.get("slots", 1)) + int(settings.get("queue", 10**6)):
        return answer(writer, 429, {"error": "busy"})
    WAITING[base] += 1
    try:
        waits = slots.locked()
        async with slots:
            await stream(writer, settings, asked, fault, time.monotonic() if waits else began)
    finally:
        WAITING[base] -= 1


async def serve(reader, writer):
    try:
        while True:
            line, *rest = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            began, path = time.monotonic(), line.split()[1]
            headers = {k.lower(): v for k, _, v in (own.partition(": ") for own in rest)}
            asked = json.loads(
                await reader.readexactly(int(headers.get("content-length", 0))) or "{}"
            )
            base, _, endpoint = path.partition("/v1/")
            settings = dict(part.partition("=")[::2] for part in base.split("/"))
            given = headers.get("authorization", "").removeprefix("Bearer ")
            if path != "/log" and "unlogged" not in settings:
                LOG.append({"base": base, "endpoint": endpoint, "key": given, "at": began, **asked})
            if path == "/log":
                answer(writer, 200, LOG)
            elif settings.get("key") and given != "sk-" + settings["key"][::-1]:
                answer(writer, 401, {"error": {"message": f"wrong key {given[:9]}"}})
            elif endpoint == "models":
                count = int(settings.get("models", 1))
                answer(writer, 200, {"data": [{"id": f"toy{n}"} for n in range(count)]})
            elif endpoint == "completions" or (
                endpoint == "chat/completions" and "plain" not in settings
            ):
                await complete(writer, base, settings, asked, began)
            else:
                answer(writer, 404, {"error": "not found"})
    except (asyncio.IncompleteReadError, OSError):
        writer.close()


async def main():
    servers = [await asyncio.start_server(serve, "127.0.0.1", backlog=4096) for _ in range(2)]
    if sys.argv[1:]:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*sys.argv[1:])
        servers.append(await asyncio.start_server(serve, "127.0.0.1", ssl=context))
    PORTS[:] = [server.sockets[0].getsockname()[1] for server in servers]
    print(*PORTS, flush=True)
    await asyncio.Event().wait()


PORTS = []
if __name__ == "__main__":
    # Unlike epoll, select has no timeouts in whole milliseconds.
    asyncio.SelectorEventLoop(selectors.SelectSelector()).run_until_complete(main())
