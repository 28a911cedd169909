"""How true and how light `serving` is, beside a server with known times, GuideLLM and LoadGen.

The targets: known times within 1 ms or 2%; at least GuideLLM's chunks a second on one core; within
10% of GuideLLM on llama-server, and of LoadGen's capacity for a local model.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from side_by_side import CPUS

from dlbench.report.numbers import ratio_with_interval
from dlbench.stats.intervals import geometric_mean, paired_ratio

HANDWRITTEN = Path(__file__).resolve().with_name("handwritten")
LANGUAGE_MODEL, ENCODER = (
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "sentence-transformers/all-MiniLM-L6-v2",
)
ON_FIRST_CORE, ON_LAST_CORE = (["taskset", "-c", str(CPUS[place])] for place in (0, -1))
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1")


def output_of(*words):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    assert done.stdout, done.stderr
    return done.stdout


def dlbench(*words, prefix=()):
    printed = output_of(*prefix, sys.executable, "-m", "dlbench", *words, "--format=jsonl")
    return json.loads(printed.splitlines()[0])


def guidellm(options, url, streams, prompt_tokens, new_tokens, constraint, prefix=()):
    """Gives the mean of each of its metrics."""
    Path("guidellm.json").unlink(missing_ok=True)
    data = f"kind=synthetic_text,prompt_tokens={prompt_tokens},output_tokens={new_tokens}"
    output_of(
        *(*prefix, Path(options.peers).with_name("guidellm"), "run"),
        f"--backend=kind=openai_http,target={url.removesuffix('/v1')},validate_backend=false",
        f"--profile=kind=concurrent,streams={streams}",
        f"--constraint=kind={constraint}",
        f"--tokenizer=kind=hf_auto,model={LANGUAGE_MODEL}",
        f"--seed=kind=static,value={int.from_bytes(os.urandom(2))}",
        *(f"--data={data}", "--output=kind=json,path=guidellm.json", "--disable-progress"),
    )
    metrics = json.loads(Path("guidellm.json").read_text())["benchmarks"][0]["metrics"]
    successful = {name: own.get("successful") for name, own in metrics.items() if type(own) is dict}
    return {name: own.get("mean") for name, own in successful.items() if type(own) is dict}


@contextlib.contextmanager
def scripted():
    command = [*ON_LAST_CORE, sys.executable, HANDWRITTEN / "scripted_server.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"http://127.0.0.1:{server.stdout.readline().split()[0]}/unlogged=1"
        finally:
            server.kill()


def show(name, ours, theirs):
    means = " against ".join(f"{statistics.fmean(own):.4g}" for own in (ours, theirs))
    print(f"{name}: {means}, {ratio_with_interval(paired_ratio(ours, theirs))}", flush=True)


def known(options):
    with scripted() as base:
        for load in ("--concurrency=1", "--rate=100"):
            words = [
                "serving",
                f"{base}/first=0.02/gap=0.005/v1",
                load,
                "--budget=1",
                "--new-tokens=16",
            ]
            rows = [dlbench(*words, "--replicates=2") for _ in range(options.pairs)]
            for name, true_s in [("ttft_s", 0.02), ("tpot_s", 0.005)]:
                found = geometric_mean([1e3 * row[name] for row in rows])
                print(
                    f"{load} {name}: {ratio_with_interval(found)} ms for {1e3 * true_s:g}",
                    flush=True,
                )


def chunks(options):
    """The server sends each token as a chunk, with no wait, from another core."""
    ours, theirs = [], []
    with scripted() as base:
        words = ["serving", f"{base}/v1", "--concurrency=16", "--new-tokens=256", "--budget=3"]
        for _ in range(options.pairs):
            ours.append(dlbench(*words, prefix=ON_FIRST_CORE)["tokens_per_s"])
            found = guidellm(options, base, 16, 128, 256, "max_duration,seconds=5", ON_FIRST_CORE)
            theirs.append(found["output_tokens_per_second"])
    show("chunks a second", ours, theirs)


def llama(options):
    """GuideLLM gets prompts that are as long, by the server's own count."""
    ours, theirs = [], []
    for _ in range(options.pairs):
        words = ["--sequence-length=48", "--new-tokens=12", "--replicates=1", "--budget=1"]
        ours.append(row := dlbench("serving", options.llama, *words))
        length = round(row["prompt_tokens"]) - options.template_tokens
        theirs.append(guidellm(options, options.llama, 1, length, 12, "max_requests,count=12"))
    for name, other, scale in [
        ("prompt_tokens", "prompt_token_count", 1),
        ("ttft_s", "time_to_first_token_ms", 1e-3),
        ("tpot_s", "inter_token_latency_ms", 1e-3),
        ("time_s", "request_latency", 1),
    ]:
        show(name, [row[name] for row in ours], [scale * found[other] for found in theirs])


def loadgen(options):
    model = [f"hf:{ENCODER}", "--framework=onnxruntime", "--sequence-length=16", "--threads=1"]
    dlbench("macro", *model, "--save=saved", "--budget=0.1", "--replicates=1")
    script = [options.peers, HANDWRITTEN / "by_loadgen.py", "saved/onnxruntime/model.onnx"]
    ours, theirs = [], []
    for _ in range(options.pairs):
        words = ["--limit=p99=30ms", "--replicates=2"]
        ours.append(dlbench("serving", *model, *words)["capacity_per_s"])
        theirs.append(float(output_of(*script, 16, 0.03, 1500).split()[-1]))
    show("capacity", ours, theirs)


def main():
    parts = {part.__name__: part for part in (known, chunks, llama, loadgen)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=list(parts))
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--peers", help="a Python with guidellm, mlcommons-loadgen and onnxruntime")
    parser.add_argument("--llama", help=f"the URL of a llama-server that has {LANGUAGE_MODEL}")
    parser.add_argument("--template-tokens", type=int, default=30, help="that its template adds")
    options = parser.parse_args()
    for name in options.parts:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            parts[name](options)


if __name__ == "__main__":
    main()
