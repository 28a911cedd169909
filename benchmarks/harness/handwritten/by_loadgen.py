"""The highest rate at which MLPerf LoadGen's Server scenario is valid, for one ONNX Runtime thread.

Usage: by_loadgen.py MODEL.onnx TOKENS P99_SECONDS QUERIES. It works in the current folder.
"""

import os
import queue
import random
import sys
import threading
import timeit
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import mlperf_loadgen as loadgen
import numpy as np
import onnxruntime

path, length, bound_s, queries = sys.argv[1], int(sys.argv[2]), float(sys.argv[3]), int(sys.argv[4])
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
for name, size in {"batch": 1, "length": length}.items():
    options.add_free_dimension_override_by_name(name, size)
session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
inputs = {port.name: np.ones((1, length), np.int64) for port in session.get_inputs()}
waiting = queue.SimpleQueue()


def serve():
    while True:
        number = waiting.get()
        session.run(None, inputs)
        loadgen.QuerySamplesComplete([loadgen.QuerySampleResponse(number, 0, 0)])


def is_valid(rate):
    settings = loadgen.TestSettings()
    settings.scenario, settings.mode = loadgen.TestScenario.Server, loadgen.TestMode.PerformanceOnly
    settings.server_target_qps, settings.server_target_latency_ns = rate, round(1e9 * bound_s)
    settings.min_query_count, settings.min_duration_ms = queries, 0
    settings.schedule_rng_seed = random.getrandbits(32)
    loadgen.StartTest(system, samples, settings)
    return "Result is : VALID" in Path("mlperf_log_summary.txt").read_text()


threading.Thread(target=serve, daemon=True).start()
system = loadgen.ConstructSUT(lambda given: [waiting.put(own.id) for own in given], lambda: None)
samples = loadgen.ConstructQSL(16, 16, lambda _: None, lambda _: None)
throughput = 50 / min(timeit.repeat(lambda: session.run(None, inputs), number=50, repeat=3))
low, high = 0.4 * throughput, throughput
for _ in range(5):
    middle = (low * high) ** 0.5
    low, high = (middle, high) if is_valid(middle) else (low, middle)
print((low * high) ** 0.5, flush=True)
os._exit(0)
