"""Records what a release does: `python record.py FOLDER DOCS`, with that release installed.

FOLDER/inputs holds users' files, and DOCS the release's manual. The result files, what was printed
of them, the plans, the program's output and the manual's options are written beside the inputs, and
test_promises.py holds later versions to them.
"""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

BRIEF = "--budget 0.004 --replicates 2 --threads 1"
RUNS = {
    "kernel": "micro gemm --shape 32x32x32,64x8x8 --dtype float32,bfloat16 "
    "--framework numpy,torch,tensorflow,mxnet",
    "axes": "micro batchnorm --shape 4x5x6 --axis 1,-1 --framework numpy,mine=torch",
    "versus": "micro conv --input 2x4x8x8 --filters 4x3x3 --layout nchw,nhwc --versus layout "
    "--framework torch",
    "model": "macro net.py --mode train,infer --framework numpy,torch",
    "training": "macro dense.py --data data.npz --epochs 2 --target-accuracy 99% "
    "--framework numpy,torch",
    "ranks": "macro dense.py --ranks 1,2 --framework torch,mxnet",
    "explain": "explain words.py --framework torch,mxnet",
    "transfer": "comm grpc --size 1KiB,64KiB,4MiB --budget 0.05",
    "allreduce": "comm allreduce --size 1KiB,1MiB --framework torch,mxnet,numpy",
    "script": "micro own.py --param kind=right,wrong,missing --param batch_size=9 "
    "--param revision=3 --versus kind --framework numpy",
    "unverified": "micro grpc.py --param size=1,2 --param transport=tcp --framework numpy",
    "tool": "run tools.config --data synthetic",
    "suite": "run format-1.toml",
    "refused": "run refused.toml",
    "transformer": "macro block.py --framework numpy,torch",
    "attention": "micro attention --heads 2 --queries 8 --keys 8 --framework numpy,torch",
    "module": "macro module.py --framework torch,onnxruntime,onnxruntime:int8,openvino",
    "operators": "explain module.py --framework torch,onnxruntime",
    "judge": "judge swish.py fused.py shortcut.py",
    "revisions": "micro priced.py --revision HEAD^,HEAD --build true --fail-on-regression 50 "
    "--budget 0.1 --replicates 4",
    "pytest": "pytest timed_tests.py --revision HEAD^,.",
}
COMMANDS = [
    *("micro gemm", "micro conv", "micro attention", "micro own.py", "macro fcn5"),
    *("macro module.py", "explain fcn5", "judge swish.py", "pytest timed_tests.py", "bisect"),
    *("comm grpc", "comm serve", "comm allreduce", "run", "check-tool", "compare", "report"),
    *("doctor", "env create"),
]
# Whether a row can run, and how long it will take, depend on the machine.
_OF_THE_MACHINE = ("status", "reason", "estimate_s")


def prepare(release, folder):
    """A copy of the release's inputs, in which to run."""
    shutil.copytree(release / "inputs", folder, dirs_exist_ok=True)
    x, y = np.random.RandomState(0).randint(256, size=(48, 3, 3, 2), dtype="u1"), np.arange(48) % 3
    np.savez(folder / "data.npz", x_train=x[:32], y_train=y[:32], x_test=x[32:], y_test=y[32:])
    if (folder / "shop.py").exists():
        commit_twice(folder)


def commit_twice(folder):
    """The commits have the same hashes wherever they are made."""
    fixed = {"NAME": "test", "EMAIL": "none", "DATE": "2026-01-01T00:00:00Z"}
    variables = {f"GIT_{who}_{key}": fixed[key] for who in ("AUTHOR", "COMMITTER") for key in fixed}
    variables |= {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    (folder / ".gitignore").write_text("*\n")
    for words in ("init -q", "add -f shop.py", "commit -qm 1", "commit -qm 2 --allow-empty"):
        subprocess.run(["git", *words.split()], cwd=folder, env=variables, check=True)


def options_in(pages, folder):
    """Lists the options of each command that the manual names anywhere."""
    named = set(re.findall(r"--[a-z][a-z-]*", " ".join(pages)))
    return {command: sorted(named & options_of(command, folder)) for command in COMMANDS}


def options_of(command, folder):
    words = [sys.executable, "-m", "dlbench", *command.split(), "--help"]
    shown = subprocess.check_output(words, cwd=folder, text=True)
    return set(re.findall(r"--[a-z][a-z-]*", shown))


def run_words(name):
    words = RUNS[name].split()
    return [*words[:2], *BRIEF.split(), *words[2:], "--output", f"{name}.jsonl"]


def plan_words(path):
    more = ["--data=synthetic"] if path.suffix == ".config" else ["--framework=a=numpy,torch"]
    return ["run", path.name, "--dry-run", "--format=jsonl", "--threads=1", *more]


def planned(text):
    rows = map(json.loads, text.splitlines())
    return [{key: row[key] for key in row if key not in _OF_THE_MACHINE} for row in rows]


def record(release, manual, folder):
    def python(*words):
        done = subprocess.run([sys.executable, *words], cwd=folder, stdout=subprocess.PIPE)
        assert done.stdout, words
        return done.stdout

    def save(name, content):
        (release / name).parent.mkdir(exist_ok=True)
        packed = gzip.compress(content, mtime=0) if name.endswith(".gz") else content
        (release / name).write_bytes(packed)

    prepare(release, folder)
    for name in RUNS:
        save(f"printed/{name}.txt", python("-m", "dlbench", *run_words(name)))
        save(f"results/{name}.jsonl.gz", (folder / f"{name}.jsonl").read_bytes())
        for form, suffix in {"markdown": "md", "jsonl": "jsonl.gz"}.items():
            printed = python("-m", "dlbench", "report", f"{name}.jsonl", "--format", form)
            save(f"printed/{name}.{suffix}", printed)
    for path in [*folder.glob("*.toml"), *folder.glob("*.config")]:
        rows = planned(python("-m", "dlbench", *plan_words(path)))
        save(f"plans/{path.name}.json.gz", json.dumps(rows).encode())
    save("printed/program.txt", python("program.py"))
    options = options_in([page.read_text() for page in manual.glob("*.md")], folder)
    lines = [f"{command}: {' '.join(names)}\n" for command, names in options.items()]
    save("printed/options.txt", "".join(lines).encode())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        record(Path(sys.argv[1]).resolve(), Path(sys.argv[2]), Path(scratch))
