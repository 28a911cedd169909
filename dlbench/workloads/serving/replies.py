"""Reads a streamed reply of an OpenAI-compatible server into its request."""

from typing import Any

import msgspec

from dlbench.engine.workers.process import one_line
from dlbench.workloads.serving.generator import Request, RequestFailed

_MOST_BYTES, _MOST_BYTES_A_TOKEN, _MOST_MESSAGE = 1 << 18, 1 << 12, 160


class _Delta(msgspec.Struct):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None


class _Choice(msgspec.Struct):
    delta: _Delta | None = None
    text: str | None = None
    finish_reason: str | None = None


class _PromptDetails(msgspec.Struct):
    cached_tokens: int | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _PromptDetails | None = None


class _Event(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None
    object: Any = None


_decode = msgspec.json.Decoder(_Event).decode


def message_in(body: bytes) -> str:
    """Gives what a server says of an error, in one line."""
    try:
        found = msgspec.json.decode(body)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        found = body.decode(errors="replace")
    for key in ("error", "detail", "message"):
        found = found.get(key, found) if isinstance(found, dict) else found
    return one_line(str(found), _MOST_MESSAGE)


class Reply:
    """Takes the bytes of server-sent events, however they are cut. Raises RequestFailed."""

    def __init__(self, request: Request, asked: int) -> None:
        self._request, self._asked, self._rest, self._finish = request, asked, b"", ""
        self._room = _MOST_BYTES + _MOST_BYTES_A_TOKEN * asked
        self.is_done = False

    def add(self, data: bytes, now_s: float) -> None:
        self._room -= len(data)
        *lines, self._rest = (self._rest + data).split(b"\n")
        for line in lines:
            if line.startswith(b"data:") and not self.is_done:
                self._take(line[5:].strip(), now_s)
            elif line.startswith(b"error:"):
                raise _broken(f"the stream held an error: {message_in(line[6:])}")
        if self._room < 0 or len(self._request.pieces) > 2 * self._asked + 8:
            raise _broken(f"the reply went on past the {self._asked} tokens that were asked for")

    def _take(self, payload: bytes, now_s: float) -> None:
        request = self._request
        request.ended_s = now_s
        if payload in (b"[DONE]", b""):
            self.is_done = bool(payload)
            return
        try:
            event = _decode(payload)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise _broken(f"the stream held no chunk of this API: {message_in(payload)}") from None
        if event.error or event.object == "error":
            raise _broken(f"the stream held an error: {message_in(payload)}")
        for choice in (event.choices or ())[:1]:
            has_finished = bool(self._finish)
            delta, self._finish = choice.delta, choice.finish_reason or self._finish
            thought = delta and (delta.reasoning_content or delta.reasoning)
            if piece := thought or (delta.content if delta else choice.text):
                request.pieces.append(piece)
                request.has_reasoning |= bool(thought)
                request.first_token_s, request.last_token_s = request.first_token_s or now_s, now_s
            elif request.pieces and not self._finish:
                request.empty_chunks += 1
            if not has_finished:
                request.last_chunk_s = now_s
        if usage := event.usage:
            request.tokens = max(0, usage.completion_tokens or 0)
            request.prompt_tokens = max(0, usage.prompt_tokens or 0)
            details = usage.prompt_tokens_details
            request.cached_tokens = (details and details.cached_tokens) or 0

    def end(self) -> None:
        request = self._request
        if not (self._finish or self.is_done):
            raise _broken("the stream was cut before its end")
        if self._finish in ("error", "abort"):
            raise _broken(f"the stream ended with the reason `{self._finish}`")
        if not request.pieces:
            raise _broken("the reply had no text")
        if request.tokens > 2 * self._asked + 8:
            raise _broken(f"the reply went on past the {self._asked} tokens that were asked for")
        request.tokens = request.tokens or (self._asked if self._finish == "length" else 0)


def _broken(cause: str) -> RequestFailed:
    return RequestFailed("crash", cause)
