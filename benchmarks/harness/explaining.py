"""`dlbench explain` in PyTorch: its sum over the step (target: within 15%), its top three against
torch.profiler's, and whether a planted slowdown is named first."""

import argparse
import collections
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import dlbench

PROFILER = Path(__file__).with_name("handwritten") / "profile_torch.py"
KEEPING = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}
# Each makes one kernel do its forward work again, on the shapes that it names.
PLANTS = {
    "resnet": ("batch_norm", "x.shape[1] == 32", 8),
    "alexnet": ("max_pool2d", "x.shape[2] == 32", 4),
    "fcn5": ("sigmoid", "x.shape[1] == 4096", 40),
}
PLANT = """
import torch
real = torch.{0}
def slowed(x, *rest, **options):
    if {1}:
        with torch.no_grad():
            copies = [item.clone() if torch.is_tensor(item) else item for item in rest]
            for _ in range({2}):
                real(x, *copies, **options)
    return real(x, *rest, **options)
torch.{0} = slowed
"""


def explain(folder, model, frameworks, options):
    output = Path(folder, f"{model}.jsonl")
    words = ["explain", model, "--framework", frameworks, "--output", output, *options]
    command = [sys.executable, "-m", "dlbench", *words]
    text = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return dlbench.load(output), text


def top_three(shares):
    return collections.Counter(shares).most_common(3)


def against_profiler(folder, model, options):
    [step, *parts], _ = explain(folder, model, "torch", options)
    ours = collections.Counter()
    for part in parts:
        ours[part["benchmark"]] += part["step_share"] or 0
    command = [sys.executable, PROFILER, model, str(step["batch_size"])]
    theirs = json.loads(subprocess.check_output(command, env={**os.environ, **KEEPING}))
    theirs.pop("other", None)
    share = "{:.2f} [{:.2f}, {:.2f}]".format(
        *(step[f"kernels_share{end}"] for end in ("", "_low", "_high"))
    )
    tops = [", ".join(f"{k} {part:.0%}" for k, part in top_three(own)) for own in (ours, theirs)]
    print(f"| `{model}` | {share} | {' | '.join(tops)} |", flush=True)


def planted(folder, model, options):
    Path(folder, "sitecustomize.py").write_text(PLANT.format(*PLANTS[model]))
    python = Path(folder, "python")
    path, real = shlex.quote(folder), shlex.quote(sys.executable)
    python.write_text(f'#!/bin/sh\nPYTHONPATH={path} exec {real} "$@"\n')
    python.chmod(0o755)
    _, text = explain(folder, model, f"torch,slowed=torch@{python}", options)
    print(f"\n{model}, with {PLANTS[model][0]} slowed where {PLANTS[model][1]}:")
    print(text[text.index("slowed's step is") :], flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to dlbench.")
    parser.add_argument("part", choices=["profiler", "planted"])
    parser.add_argument("--model")
    chosen, options = parser.parse_known_args()
    check, models = planted, list(PLANTS)
    if chosen.part == "profiler":
        check, models = against_profiler, ["fcn5", "alexnet", "resnet", "lstm"]
        print("| Model | Kernels over step | dlbench's top three | torch.profiler's |")
        print("| --- | --- | --- | --- |")
    for model in chosen.model.split(",") if chosen.model else models:
        with tempfile.TemporaryDirectory() as folder:
            check(folder, model, options)


if __name__ == "__main__":
    main()
