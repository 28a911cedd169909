"""Tells a full disk from the failures that it causes."""

import errno
import os
import shutil
import tempfile

FULL = "the disk is full"
_SIGNS = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))
_LEAST_FREE_BYTES = 1 << 15


def full_disk_behind(cause: str) -> str | None:
    """Gives the better reason for a failure, if a full disk explains it.

    Libraries report a short write in their own words, so the temporary folder is looked at too.
    """
    try:
        folder = tempfile.gettempdir()
    except FileNotFoundError:
        return f"{FULL}: no temporary folder can be written; set TMPDIR to one that has room"
    advice = f"free some space, or set TMPDIR to another folder than {folder}"
    if any(sign in cause for sign in _SIGNS):
        return f"{FULL} ({cause}); {advice}"
    return f"{FULL}; {advice}" if shutil.disk_usage(folder).free < _LEAST_FREE_BYTES else None
