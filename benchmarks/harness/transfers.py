"""The transports against each other and hand-written ones, a stream's memory, and a slow link.

Targets: a stream needs at most 1.3 tensors of memory, and a fitted bandwidth is within 10%.
"""

import argparse
import contextlib
import dataclasses
import itertools
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import side_by_side
from namespaces import ADDRESSES, TwoHosts
from side_by_side import Handwritten, HandwrittenLoops

import dlbench
from dlbench.engine import contestants
from dlbench.engine.measuring import Measurer
from dlbench.engine.plan import Versus, plan_groups
from dlbench.report.numbers import duration, ratio_with_interval
from dlbench.results.rows import summarise
from dlbench.specs.sizes import parse_size, spell_size
from dlbench.specs.transfer import TRANSPORTS
from dlbench.stats.intervals import Estimate, paired_ratio
from dlbench.stats.link import fit_link
from dlbench.workloads.transfer.cases import transfer_cases

SIZE = 64 << 20
NUMPY = contestants.resolve(contestants.parse_contestants(["numpy"]))


class ByHand(Handwritten):
    def __init__(self, workload, contestant, loops, fixed_window):
        super().__init__(workload, contestant, loops)
        spec = workload.spec
        how = {"transport": spec.transport, "fixed_window": fixed_window}
        self._case = {"size": spec.size_bytes, **({} if spec.transport == "tcp" else how)}

    def executor(self, pool, keys, seed):
        self._replicate += 1
        self._key = self._workload.workers(self._contestant, self._replicate)[0]
        return self

    def load(self):
        self._loops.ask(self._key, {"kernel": "push", "backward": False, "spec": self._case})


def plan(options, **sweeps):
    limits = side_by_side.read_limits(options)
    [planned] = plan_groups(transfer_cases(sweeps), NUMPY, limits, Versus("transport"))
    return planned


def measure(planned):
    with side_by_side.new_pool() as pool:
        return summarise(*Measurer(pool).measure(planned))


def over(ours, theirs):
    return ratio_with_interval(paired_ratio(ours.timing.medians_s, theirs.timing.medians_s))


def rates(options):
    rows = measure(plan(options, size=[SIZE], allocator=[options.allocator]))
    by_name = {row.entry.name.partition("=")[2]: row for row in rows}
    print(", ".join(f"{name} {row.rate(SIZE):.2f} GB/s" for name, row in by_name.items()))
    for theirs in ("protobuf", "tcp"):
        print(f"stream's rate over {theirs}'s: {over(by_name[theirs], by_name['stream'])}")


def fidelity(options):
    """dlbench's time over a hand-written client's. Target: within 5% of the faster of the two."""
    print("| size | transport | dlbench | over gRPC's own window, or a socket | over a fixed one |")
    for size, transport in itertools.product(map(parse_size, options.sizes.split(",")), TRANSPORTS):
        planned = plan(options, size=[size], transport=[transport])
        [row], module = planned.rows, "by_socket" if transport == "tcp" else "by_grpc"
        with contextlib.ExitStack() as stack:
            rows = [row]
            for fixed in [False] if transport == "tcp" else [False, True]:
                loops = HandwrittenLoops(lambda _, module=module: module)
                stack.callback(loops.close)
                rival = ByHand(row.workload, row.contestant, loops, fixed)
                rows.append(dataclasses.replace(row, workload=rival))
            ours, *theirs = measure(dataclasses.replace(planned, rows=rows))
        cells = [spell_size(size), transport, duration(ours.timing.time_s.value, 3)]
        print("|", " | ".join([*cells, *(over(ours, own) for own in theirs)]), "|", flush=True)


def status_bytes(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def memory(options):
    """Idle is a worker that has sent 1 KiB. The peak covers the checks as well as the samples."""
    for size in (SIZE, 4 * SIZE):
        for direction in ("push", "pull"):
            sweeps = {"size": [1024, size], "transport": ["stream"], "direction": [direction]}
            sweeps["allocator"] = [options.allocator]
            small, large = (case.workload for case in transfer_cases(sweeps))
            with side_by_side.new_pool() as pool:
                keys = large.workers(NUMPY[0], 0)
                pool.ensure_started(keys, [], 0)
                pids = [pool.worker(key).process.pid for key in keys]
                run_executor(small, pool, keys, pids)
                idle = [status_bytes(pid, "VmRSS") for pid in pids]
                peaks = run_executor(large, pool, keys, pids)
            client, server = ((peak - own) / size for peak, own in zip(peaks, idle, strict=True))
            print(f"{size >> 20} MiB {direction}: client {client:.2f}, server {server:.2f} tensors")


def run_executor(workload, pool, keys, pids):
    # A worker restarts its peak after each check, so it is read after every step.
    peaks = []
    with contextlib.closing(workload.executor(pool, keys, 0)) as executor:
        executor.prepare(60)
        for step in (lambda: executor.verify(0, 60), lambda: executor.sample(1, 30, 60)):
            step()
            peaks.append([status_bytes(pid, "VmHWM") for pid in pids])
    return [max(own) for own in zip(*peaks, strict=True)]


def link(options):
    """Needs root."""
    os.environ["DLBENCH_TOKEN"], address = secrets.token_hex(), f"{ADDRESSES[1]}:50051"
    with TwoHosts() as hosts, tempfile.TemporaryDirectory() as folder:
        hosts.limit(options.megabits)
        near, far = ([*hosts.on(host), sys.executable, "-m", "dlbench"] for host in (0, 1))
        server = subprocess.Popen(
            [*far, "comm", "serve", "--bind", address], stderr=subprocess.PIPE, text=True
        )
        try:
            while "listening" not in (line := server.stderr.readline()):
                assert line, "the server did not start"
            output = Path(folder, "link.jsonl")
            words = ["--server", address, "--size=1KiB,256KiB,1MiB,4MiB", "--output", output]
            subprocess.run([*near, "comm", "grpc", *words], check=True, capture_output=True)
            rows = dlbench.load(output)
        finally:
            server.terminate()
            server.wait()
    for name in dict.fromkeys(row["transport"] for row in rows):
        own = [row for row in rows if row["transport"] == name]
        times_s = [Estimate(row["time_s"], row["time_low_s"], row["time_high_s"]) for row in own]
        megabits = fit_link([row["payload_bytes"] for row in own], times_s).bytes_per_s.value * 8e-6
        print(f"{name}: {megabits:.0f} Mbit/s, {megabits / options.megabits:.3f} of the limit")


def main():
    parts = {part.__name__: part for part in (rates, fidelity, memory, link)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=list(parts))
    parser.add_argument("--megabits", type=int, default=400)
    parser.add_argument("--allocator", choices=["usual", "stock", "keeping"], default="stock")
    parser.add_argument("--sizes", default="1KiB,1MiB,64MiB")
    side_by_side.add_options(parser, budget_s=6)
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
