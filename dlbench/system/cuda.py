"""The GPUs that CUDA shows to this process."""

import uuid

from dlbench import native
from dlbench.errors import InputError


def gpu_uuid(ordinal: int) -> uuid.UUID:
    """Looks a GPU's UUID up. Raises InputError, with the cause, if there is no such GPU."""
    try:
        uuids = native.bound().cuda_device_uuids()
    except RuntimeError as error:
        raise InputError(f"cuda:{ordinal}: no GPU here: {error}") from None
    if ordinal >= len(uuids):
        visible = ", ".join(f"cuda:{number}" for number in range(len(uuids))) or "none"
        raise InputError(f"cuda:{ordinal}: no such GPU; the visible ones are: {visible}")
    return uuid.UUID(uuids[ordinal])


def has_tf32(ordinal: int) -> bool:
    return native.bound().cuda_device_attributes(ordinal)["major"] >= 8
