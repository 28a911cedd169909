"""Loads a .keras file in Keras's safe mode, in any precision."""

import json
import os
import re
import shutil
import tempfile
import textwrap
import zipfile
from typing import Any, List

import keras

from dlbench.errors import Unavailable, Unsupported

_CONFIG, _MOST_CAUSE = "config.json", 200
_FLOAT = re.compile(r"(mixed_)?b?float\d+")


def layers_of(model: Any) -> List[Any]:
    """Lists all of its layers, with those inside others."""
    return list(model._flatten_layers())


def _with_policy(config: Any, policy: str) -> Any:
    if isinstance(config, list):
        return [_with_policy(part, policy) for part in config]
    if not isinstance(config, dict):
        return config
    kind, own = str(config.get("class_name")), config.get("config")
    if kind.endswith("DTypePolicy") and isinstance(own, dict):
        if not _FLOAT.fullmatch(str(own.get("name"))):
            raise Unsupported("it is quantised, so it has no float weights to check against")
        return {**config, "config": {**own, "name": policy}}
    config = {key: _with_policy(part, policy) for key, part in config.items()}
    if ".backend.torch.optimizers" in str(config.get("module")):  # It was saved in that back end.
        config.update(module="keras.optimizers", registered_name=None)
    if isinstance(own, dict) and _FLOAT.fullmatch(str(own.get("dtype"))):
        if kind == "InputLayer":  # The first layer narrows it, unless it holds indices.
            config["config"]["dtype"] = "float64" if policy == "float64" else "float32"
        elif "trainable" in own:
            config["config"]["dtype"] = policy
    return config


def _copy_with(path: str, config: Any, target: str) -> str:
    with zipfile.ZipFile(path) as archive, zipfile.ZipFile(target, "w") as copy:
        copy.writestr(_CONFIG, json.dumps(config))
        for name in (name for name in archive.namelist() if name != _CONFIG):
            with archive.open(name) as source, copy.open(name, "w", force_zip64=True) as file:
                shutil.copyfileobj(source, file)
    return target


def _why_not_loaded(error: Exception) -> Exception:
    text = " ".join(str(error).split())
    if "safe_mode" in text or "unsafe_deserialization" in text:
        return Unsupported("it holds Python code, as a Lambda layer does, which safe mode refuses")
    unknown = re.findall(r"Could not locate (?:class|function) '([^']+)'", text)
    if unknown:
        return Unsupported(f"it needs {unknown[-1]}, which is not a part of Keras")
    cause = textwrap.shorten(text.rpartition("Exception encountered:")[2], _MOST_CAUSE)
    return Unavailable(f"Keras {keras.__version__} cannot load it: {cause}")


def load_model(path: str, policy: str, compiled: bool, folder: str) -> Any:
    """Gives each layer that dtype policy, by way of a copy in `folder`."""
    if policy == "float64" and hasattr(keras.config, "set_x64_mode"):
        keras.config.set_x64_mode("explicit_x64")
    with zipfile.ZipFile(path) as archive:
        config = json.loads(archive.read(_CONFIG))
    changed = _with_policy(config, policy)
    with tempfile.TemporaryDirectory(dir=folder) as own:
        try:
            file = os.path.join(own, "model.keras")
            if changed == config:
                os.symlink(path, file)  # Keras may unpack beside the file, and minds its suffix.
            else:
                _copy_with(path, changed, file)
            return keras.saving.load_model(file, compile=compiled, safe_mode=True)
        except MemoryError:
            raise
        except Exception as error:  # Each layer fails in its own way.
            raise _why_not_loaded(error) from None
