"""A model from a user's Python file."""

import contextlib
import hashlib
import runpy
import sys
import traceback
from pathlib import Path

from dlbench.errors import InputError
from dlbench.layers import Model
from dlbench.system.text_files import with_encoding_advice


def load_model(path: Path) -> tuple[Model, str]:
    """The file's MODEL, and a digest of its network, which tells one edit from another."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if (folder := str(path.absolute().parent)) not in sys.path:
        sys.path.append(folder)  # For the modules beside it.
    try:
        with contextlib.redirect_stdout(sys.stderr):  # Stdout is for the rows.
            names = runpy.run_path(str(path))
    except SyntaxError as error:
        cause = with_encoding_advice(error.msg)
        raise InputError(f"{error.filename or path}:{error.lineno or 1}: {cause}") from None
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        line = next((f":{item.lineno}" for item in frames[::-1] if item.filename == str(path)), "")
        kind = "" if type(error) is ValueError else f"{type(error).__name__}: "
        raise InputError(f"{path}{line}: {kind}{error}") from None
    model = names.get("MODEL")
    if not isinstance(model, Model):
        raise InputError(
            f"{path}: must define MODEL = dlbench.layers.Model(...), or Model and get_inputs()"
        )
    # The digest is in case ids, so it keeps the spelling that saved results have.
    text = repr(model._network).replace("input_shape", "takes").replace("output_shape", "gives")
    text = text.replace(", kv_heads=0, causal=False", "").replace(", adam=None", "")
    return model, hashlib.sha256(text.encode()).hexdigest()[:6]
