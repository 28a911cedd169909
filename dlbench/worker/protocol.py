"""How messages cross between the coordinator and a worker.

A message is a NamedTuple, which may hold others, and arrays. A request is one with a method
`answer(target)`, which the worker calls and whose return type is the reply's.

A frame is its length, then parts that each follow their own length: one of JSON, and one `.npy`
for each array. Nothing is pickled.
"""

import importlib
import io
import json
import struct
import sys
from typing import Any, Dict, List, NamedTuple, Optional

import numpy as np

VERSION = 10
LENGTH = struct.Struct("<Q")
_TYPE = "$type"  # No name in a message begins so.


class Asked(NamedTuple):
    request: Any
    slot: Optional[int] = None  # Of the operation that it is for; None for the worker itself.


class Answered(NamedTuple):
    reply: Any = None


class Failed(NamedTuple):
    """Takes the place of Answered, where the request raised."""

    status: str
    reason: str


def _to_json(value: Any, arrays: List[np.ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {_TYPE: "array"}
    if isinstance(value, dict):
        return {key: _to_json(item, arrays) for key, item in value.items()}
    if not isinstance(value, (list, tuple)):
        return value
    items = [_to_json(item, arrays) for item in value]
    if isinstance(value, list):
        return items
    return {_TYPE: f"{type(value).__module__}:{type(value).__name__}", "items": items}


def encode(message: object) -> bytes:
    arrays: List[np.ndarray] = []
    parts = [json.dumps(_to_json(message, arrays)).encode()]
    for array in arrays:
        buffer = io.BytesIO()
        np.save(buffer, array, allow_pickle=False)
        parts.append(buffer.getvalue())
    pieces = [piece for part in parts for piece in (LENGTH.pack(len(part)), part)]
    return b"".join([LENGTH.pack(sum(map(len, pieces))), *pieces])


def decode(body: bytes, may_import: bool = False) -> Any:
    """The message in a frame, given without its leading length. Raises ValueError.

    Only a worker may import a message's module: the coordinator already has those of its replies.
    """
    stream = io.BytesIO(body)

    def part() -> bytes:
        return stream.read(LENGTH.unpack(stream.read(LENGTH.size))[0])

    def restore(fields: Dict[str, Any]) -> Any:
        if _TYPE not in fields:
            return fields
        if fields[_TYPE] == "array":
            return np.load(io.BytesIO(part()), allow_pickle=False)
        name, _, attribute = fields[_TYPE].partition(":")
        module = importlib.import_module(name) if may_import else sys.modules.get(name)
        kind = getattr(module, attribute, None)
        if not (isinstance(kind, type) and issubclass(kind, tuple)):
            raise ValueError(f"{fields[_TYPE]} is not a message")
        return tuple.__new__(kind, fields["items"])

    return json.loads(part().decode(), object_hook=restore)
