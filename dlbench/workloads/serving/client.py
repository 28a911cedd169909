"""Speaks to one OpenAI-compatible server, and to no other address."""

import asyncio
import contextlib
import errno
import ipaddress
import os
import resource
import ssl
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from http import HTTPStatus
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import msgspec

from dlbench.engine.failure import Failure
from dlbench.engine.workers.process import one_line
from dlbench.report.cases import some_of
from dlbench.system.redaction import HIDDEN
from dlbench.workloads.serving.generator import Request, RequestFailed, now_s
from dlbench.workloads.serving.replies import Reply, message_in

KEY = "OPENAI_API_KEY"
_CHAT, _PLAIN = "chat/completions", "completions"
_COUNTING = {"stream_options": {"include_usage": True}}
_MOST_BODY_BYTES, _CLOSING_S, _MOST_FILES = 1 << 20, 0.05, 1 << 16


class _Refused(RequestFailed):
    def __init__(self, code: int, reason: str) -> None:
        super().__init__("crash" if code >= 500 else "unavailable", reason)
        self.code = code


@dataclass(frozen=True)
class Dialect:
    """One way to ask. A server may know only some of the fields."""

    endpoint: str
    fields: dict[str, Any]
    length_field: str = "max_tokens"


def _dialects() -> Iterator[Dialect]:
    for endpoint in (_CHAT, _PLAIN):
        yield Dialect(endpoint, {"ignore_eos": True, **_COUNTING})
        yield Dialect(endpoint, _COUNTING)
        yield Dialect(endpoint, {})
    yield Dialect(_CHAT, _COUNTING, "max_completion_tokens")


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _allow_many_connections() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_FILES)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


async def _note_reuse(session: Any, context: SimpleNamespace, _: Any) -> None:
    context.trace_request_ctx.is_reused = True


class Client:
    def __init__(self, url: str, model: str | None, new_tokens: int) -> None:
        self._url, self.model, self._new_tokens = url.rstrip("/"), model, new_tokens
        self._key = os.environ.get(KEY, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise Failure("unavailable", f"{KEY} has a character that no key has")
        # Anyone on the way can read plain HTTP, so there the key waits until it is asked for.
        is_private = url.lower().startswith("https:") or is_loopback(url)
        self._sends_key = is_private and bool(self._key)
        self._tls = ssl.create_default_context()
        self.dialect: Dialect | None = None
        self.software = ""
        _allow_many_connections()

    @property
    def is_chat(self) -> bool:
        return not self.dialect or self.dialect.endpoint == _CHAT

    @property
    def route(self) -> str:
        assert self.dialect is not None
        keeps_on = ", ignore_eos" if "ignore_eos" in self.dialect.fields else ""
        return self._hiding(f"/{self.dialect.endpoint}, streamed{keeps_on}, model {self.model}")

    def _hiding(self, text: str) -> str:
        return one_line(text.replace(self._key, HIDDEN) if self._key else text)

    @contextlib.asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        tracing = aiohttp.TraceConfig()
        tracing.on_connection_reuseconn.append(_note_reuse)
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._tls),
            headers={"Accept-Encoding": "identity", "Content-Type": "application/json"},
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            auto_decompress=False,
            trust_env=False,  # Or it would take a proxy, and passwords from .netrc.
            trace_configs=[tracing],
        ) as self._session:
            yield

    async def complete(self, request: Request, prompt: str) -> None:
        """Streams a reply. The first request also finds the model, and the server's dialect."""
        try:
            if self.dialect:
                await self._stream(request, prompt, self.dialect)
            else:
                await self._begin(request, prompt)
        except (aiohttp.ClientError, OSError) as error:
            raise self._failure(error) from None
        except RequestFailed as failure:
            raise RequestFailed(failure.status, self._hiding(failure.reason)) from None

    async def _begin(self, request: Request, prompt: str) -> None:
        self.model, refusals = self.model or await self._only_model(), []
        for dialect in _dialects():
            try:
                await self._stream(request, prompt, dialect)
            except _Refused as refusal:
                if refusal.code not in (400, 404, 405, 422, 500, 501):
                    raise
                refusals.append(refusal)
            else:
                self.dialect = dialect
                return
        if telling := [refusal for refusal in refusals if refusal.code not in (404, 405)]:
            raise telling[:3][-1]  # That of the plainest request.
        advice = "check --model, and that the URL is the API's base, which often ends in /v1"
        raise RequestFailed("unavailable", f"{refusals[0].reason}; {advice}")

    async def _only_model(self) -> str:
        names: list[str] = []
        try:
            async with await self._send("GET", "models") as response:
                listed = msgspec.json.decode(await _body_of(response))
                names = [str(entry["id"]) for entry in listed["data"]]
        except (_Refused, ValueError, msgspec.DecodeError, LookupError, TypeError):
            pass  # A server of one model may have no list, and take any name.
        if names[1:]:
            cause = f"it serves {some_of(names)}; name one with --model"
            raise RequestFailed("unavailable", cause)
        return names[0] if names else "default"

    async def _send(self, method: str, path: str, body: bytes | None = None) -> Any:
        headers = {"Authorization": f"Bearer {self._key}"} if self._sends_key else None
        trace = SimpleNamespace(is_reused=False)
        options: dict[str, Any] = {"headers": headers, "trace_request_ctx": trace}
        try:
            response = await self._session.request(
                method, f"{self._url}/{path}", data=body, allow_redirects=False, **options
            )
        except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionResetError):
            if not trace.is_reused:
                raise
            return await self._send(method, path, body)  # The server had closed an idle one.
        if response.status == HTTPStatus.OK:
            return response
        async with response:
            if response.status in (401, 403) and self._key and not self._sends_key:
                self._sends_key = True
                return await self._send(method, path, body)
            raise _Refused(response.status, await self._why_refused(response))

    async def _why_refused(self, response: Any) -> str:
        code = response.status
        name = f"{code} {HTTPStatus(code).phrase}" if code in set(HTTPStatus) else str(code)
        if code in (401, 403):  # The body may quote a part of the key.
            advice = f"it does not take the key in {KEY}" if self._key else f"set {KEY}"
            return f"the server answered {name}; {advice}"
        if 300 <= code < 400:
            return f"the server answered {name}, and dlbench follows no redirect; give the new URL"
        body = await _body_of(response)
        message = message_in(body.replace(self._key.encode(), b"***") if self._key else body)
        return f"the server answered {name}" + (f": {message}" if message else "")

    async def _stream(self, request: Request, prompt: str, dialect: Dialect) -> None:
        asked: dict[str, Any] = {"prompt": prompt}
        if dialect.endpoint == _CHAT:
            asked = {"messages": [{"role": "user", "content": prompt}]}
        asked |= {"model": self.model, "stream": True, "temperature": 0, **dialect.fields}
        body = msgspec.json.encode({**asked, dialect.length_field: self._new_tokens})
        reply, request.prompt_words = Reply(request, self._new_tokens), len(prompt.split())
        async with await self._send("POST", dialect.endpoint, body) as response:
            if response.content_type in ("application/json", "text/html"):
                cause = f"the server sent {response.content_type} in place of a stream"
                raise RequestFailed("unavailable", cause)
            while not reply.is_done and (data := await response.content.readany()):
                reply.add(data, now_s())
            reply.add(b"\n", request.ended_s)
            reply.end()
            if not self.dialect:
                self.software = self._hiding(response.headers.get("Server", ""))[:40]
            if not response.content.is_eof():  # Only then can the connection be used again.
                with contextlib.suppress(TimeoutError, aiohttp.ClientError):
                    await asyncio.wait_for(response.content.readany(), _CLOSING_S)

    def _failure(self, error: Exception) -> Failure:
        host, number = urlsplit(self._url).netloc, getattr(error, "errno", None)
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            cause = getattr(error.certificate_error, "verify_message", "")
            advice = "SSL_CERT_FILE names an authority of your own"
            return RequestFailed(
                "unavailable", f"{host}'s certificate is refused: {cause}; {advice}"
            )
        if isinstance(error, aiohttp.ClientSSLError):
            return RequestFailed("unavailable", f"TLS with {host} failed; is the URL http?")
        if number in (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL):
            return Failure("unavailable", f"the client cannot keep up: {os.strerror(number)}")
        if isinstance(error, aiohttp.ClientConnectorError):
            cause = os.strerror(number).lower() if number and number > 0 else "no address answers"
            return RequestFailed("unavailable", f"cannot connect to {host}: {cause}")
        if isinstance(error, aiohttp.ClientResponseError):
            return RequestFailed("unavailable", f"{host} does not answer in HTTP")
        if isinstance(error, aiohttp.ClientPayloadError):
            return RequestFailed("crash", "the stream was cut before its end")
        return RequestFailed("crash", "the server closed the connection")


async def _body_of(response: Any) -> bytes:
    body = b""
    while len(body) < _MOST_BODY_BYTES and (data := await response.content.readany()):
        body += data
    return body
