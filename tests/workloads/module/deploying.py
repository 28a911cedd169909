"""Runs a saved model by the lines of its note, where there is neither dlbench nor PyTorch."""

import importlib.util
import re
import subprocess
import sysconfig
import venv
from pathlib import Path

import numpy as np

_RUN = """
import importlib.util, os, sys
import numpy as np
assert not any(map(importlib.util.find_spec, ["dlbench", "torch"]))
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None
{code}
np.savez(sys.argv[2], **run(dict(np.load(sys.argv[1]))))
"""


def bare_python(folder):
    """Makes an environment that has only NumPy and the two runtimes."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    for name in ("numpy", "onnxruntime", "openvino"):
        own = Path(importlib.util.find_spec(name).origin).parent
        for part in filter(Path.exists, [own, own.with_name(f"{name}.libs")]):
            (packages / part.name).symlink_to(part)
    return folder / "bin/python"


def note_code(saved):
    """Gives the lines that load the model at any size, and those that make its inputs."""
    [code] = re.findall(r"```python\n(.*?)```", (saved / "README.md").read_text(), re.S)
    free = "\n".join(line for line in code.splitlines() if "# It fixes" not in line)
    loading, mark, preparing = re.split(r"(from (?:PIL|transformers) import)|\Z", free, maxsplit=1)
    return loading, (mark or "") + preparing


def run_saved(python, saved, inputs):
    given, found = (python.parents[1] / name for name in ("inputs.npz", "outputs.npz"))
    np.savez(given, **inputs)
    command = [python, "-I", "-c", _RUN.format(code=note_code(saved)[0]), given, found]
    done = subprocess.run(command, cwd=saved, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return dict(np.load(found))
