"""Finds a model on the Hugging Face hub, and downloads its weights. No code is fetched."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dlbench.errors import InputError

_BESIDE_WEIGHTS = ["*.json", "vocab.txt", "merges.txt", "*.model", "*.spm", "bpe.codes"]
_WEIGHTS = ["model*.safetensors", "pytorch_model*.bin"]  # The first that there is.
MODULE_FILES = (
    "[0-9]*_*/*"  # Those of a sentence-transformers model's pooling, and what follows it.
)


def _split(name: str) -> tuple[str, str | None]:
    repository, at, revision = name.partition("@")
    if at and not revision:
        raise InputError(f"hf:{name} lacks a branch, a tag or a commit after its @")
    return repository, revision or None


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
        advice = f"accept its terms at huggingface.co/{_split(name)[0]}, and run `hf auth login`"
        raise InputError(f"hf:{name} is gated; {advice}") from None
    except errors.RevisionNotFoundError:
        raise InputError(f"hf:{name}: the model has no such branch, tag or commit") from None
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
    """Gives the cache's folder for its commit, after which that is named. It has the config."""
    repository, revision = _split(name)
    with _client(name) as hub:
        return Path(hub.hf_hub_download(repository, "config.json", revision=revision)).parent


def missing_shard(folder: Path, pattern: str) -> str | None:
    """Names a file of weights that an index lists, and the folder lacks."""
    for index in folder.glob(f"{pattern}.index.json"):
        with contextlib.suppress(ValueError, KeyError, AttributeError):  # transformers reports it.
            shards = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
            return next((shard for shard in shards if not (folder / shard).exists()), None)
    return None


def has_weights(folder: Path) -> bool:
    return any(any(folder.glob(form)) and not missing_shard(folder, form) for form in _WEIGHTS)


def require_weights(folder: Path) -> None:
    if has_weights(folder):
        return
    shard = next(filter(None, (missing_shard(folder, pattern) for pattern in _WEIGHTS)), None)
    cause = f"{shard}, which its index lists" if shard else "model.safetensors"
    raise InputError(f"{folder}: it has no {cause}; save_pretrained writes the weights")


def download(name: str, folder: Path) -> None:
    """The rest of what `locate` found."""
    repository = _split(name)[0]
    for pattern in _WEIGHTS:
        try:
            with _client(name) as hub:
                hub.snapshot_download(
                    repository,
                    revision=folder.name,
                    allow_patterns=[*_BESIDE_WEIGHTS, pattern],
                    ignore_patterns=["*/*"],
                )
                if (folder / "modules.json").exists():
                    patterns = [MODULE_FILES[:-1] + own for own in ("config.json", *_WEIGHTS)]
                    hub.snapshot_download(repository, revision=folder.name, allow_patterns=patterns)
        except InputError as error:
            if any(folder.glob(pattern)) and (shard := missing_shard(folder, pattern)):
                kept = "run the command again, which keeps the files that arrived"
                raise InputError(f"hf:{name}: the download of {shard} failed; {kept}") from error
            if not has_weights(folder):
                raise
        if has_weights(folder):
            return
    raise InputError(f"hf:{name} has no PyTorch weights; for an .onnx file of it, name that file")
