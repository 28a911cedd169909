"""Finds a model on the Hugging Face hub, and downloads its weights. No code is fetched."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dlbench.errors import InputError

_BESIDE_WEIGHTS = ["*.json", "vocab.txt", "merges.txt", "*.model"]
_WEIGHTS = ["model*.safetensors", "pytorch_model*.bin"]  # The first that there is.


@contextlib.contextmanager
def _client(name: str) -> Iterator[Any]:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # It is read on import.
    try:
        import huggingface_hub
        from huggingface_hub import errors, utils
    except ImportError:
        raise InputError(f"hf:{name} needs a package: run `pip install transformers`") from None
    if not sys.stderr.isatty():
        utils.disable_progress_bars()
    huggingface_hub.logging.set_verbosity_error()
    try:
        yield huggingface_hub
    except errors.GatedRepoError:
        advice = f"accept its terms at huggingface.co/{name}, and run `hf auth login`"
        raise InputError(f"hf:{name} is gated; {advice}") from None
    except errors.HFValidationError:
        raise InputError(f"hf:{name} is neither a folder nor the name of a model") from None
    except errors.RemoteEntryNotFoundError:
        raise InputError(f"hf:{name} has no config.json, so transformers cannot load it") from None
    except (
        Exception
    ) as error:  # Its HTTP client's errors have no base class in common with its own.
        raise InputError(f"hf:{name} {_why_not(error)}") from None


def _why_not(error: BaseException) -> str:
    causes = [error, error.__cause__]
    codes = [getattr(getattr(cause, "response", None), "status_code", None) for cause in causes]
    if {401, 403, 404} & set(codes):
        return "is not on the hub, or is private; check the name, or run `hf auth login`"
    if isinstance(error, OSError) and error.strerror and error.filename:
        return f"cannot be saved: {error.filename}: {error.strerror}; HF_HOME names another folder"
    return (
        "is not in the cache, and the hub cannot be reached; check the network and "
        "HF_HUB_OFFLINE, or name a folder that has the model"
    )


def locate(name: str) -> Path:
    """The cache's folder for its latest commit, after which it is named. It has the config."""
    with _client(name) as hub:
        return Path(hub.hf_hub_download(name, "config.json")).parent


def has_weights(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in _WEIGHTS)


def download(name: str, folder: Path) -> None:
    """The rest of what `locate` found."""
    for pattern in _WEIGHTS:
        try:
            with _client(name) as hub:
                hub.snapshot_download(
                    name,
                    revision=folder.name,
                    allow_patterns=[*_BESIDE_WEIGHTS, pattern],
                    ignore_patterns=["*/*"],
                )
        except InputError:
            if not has_weights(folder):
                raise
        if has_weights(folder):
            return
    raise InputError(f"hf:{name} has no PyTorch weights; for an .onnx file of it, name that file")
