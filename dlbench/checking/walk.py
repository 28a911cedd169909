"""The one walk over nested outputs and arguments."""

from typing import Any, Callable, Iterator, List, Mapping, Optional, Tuple


def parts_of(value: Any, trusted: bool = True) -> Optional[List[Tuple[Any, Any]]]:
    """Lists the keys and items of a mapping, a sequence or a dataclass, and of nothing else.

    A value that is not trusted is read by its base class's methods, so that none of its code runs.
    """
    kind = type(value)
    if trusted and isinstance(value, Mapping):
        return list(value.items())
    if issubclass(kind, dict):
        return sorted(dict.items(value), key=lambda item: str(item[0]))
    for base in (tuple, list):
        if issubclass(kind, base):
            items: List[Any] = list(base.__iter__(value))
            names = getattr(value, "_fields", ()) if trusted else ()
            return list(zip(names or range(len(items)), items))
    if hasattr(kind, "__dataclass_fields__"):
        if trusted:
            return [(name, getattr(value, name)) for name in kind.__dataclass_fields__]
        return list(object.__getattribute__(value, "__dict__").items())
    return None


def leaves_of(value: Any, trusted: bool = True, name: str = "") -> Iterator[Tuple[str, Any]]:
    """Yields each part that has no parts, with a name such as `output.0`. None is left out."""
    parts = parts_of(value, trusted)
    if parts is None and value is not None:
        yield name or "output", value
    for key, item in parts or ():
        is_top_name = not name and isinstance(key, str)
        yield from leaves_of(item, trusted, key if is_top_name else f"{name or 'output'}.{key}")


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    """Rebuilds plain lists, tuples and dicts, with all else in them changed."""
    if type(value) not in (list, tuple, dict):
        return change(value)
    items = {key: map_leaves(change, item) for key, item in parts_of(value) or ()}
    return items if type(value) is dict else type(value)(items.values())
