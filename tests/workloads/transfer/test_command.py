"""Real servers on loopback, started by dlbench for the run."""

import shutil
import subprocess

import pytest

from dlbench.transfer import tensor_pb2
from tests.running import ROOT, contestant, missing

ONCE = "--replicates=1"


@pytest.fixture
def grpc(dlbench):
    return lambda *words, status=0: dlbench.rows_of("comm", "grpc", *words, status=status)


def patched(dlbench, code):
    """A NumPy worker in which `code` has changed `TransferEnd`."""
    prelude = f"""
import sys
class Hook:
    def find_spec(self, name, path, target=None):
        if name in ("dlbench.transfer.client", "dlbench.transfer.server"):
            import os, signal, time
            from dlbench.transfer.ends import TransferEnd
            exec({code!r}, locals())
sys.meta_path.insert(0, Hook())
"""
    return f"--framework=numpy@{dlbench.python_with(prelude)}"


@pytest.mark.slow
def test_every_transport_and_direction_moves_4_mib_and_a_byte_either_way(dlbench, grpc):
    for name in ("http_proxy", "https_proxy", "grpc_proxy", "all_proxy"):
        dlbench.variables[name] = "http://127.0.0.1:0"
    dlbench.variables.update(no_proxy="", NO_PROXY="", no_grpc_proxy="")
    words = ["--direction=push,pull,round-trip", "--allocator=keeping"]
    rows = grpc("--size=4MiB-1,4MiB,4MiB+1", *words, ONCE)
    assert len(rows) == 36
    assert all(row["status"] == "ok" and row["verified"] for row in rows)
    sizes = {(row["payload_bytes"], row["dtype"]) for row in rows}
    assert sizes == {(2**22 - 1, "uint8"), (2**22, "float32"), (2**22 + 1, "uint8")}
    last = rows[-1]
    assert last["gb_per_s"] == pytest.approx(2 * last["payload_bytes"] / last["time_s"] / 1e9)


def test_rows_have_the_share_of_tcp_the_split_and_only_the_tails_that_samples_support(dlbench):
    words = ["--size=16x16,64KiB,4MiB", "--budget=0.2", "--output=run.jsonl"]
    rows = dlbench.rows("grpc", "--threads=1", *words)
    protobuf, tcp = rows[0], rows[3]
    assert (protobuf["size"], protobuf["payload_bytes"]) == ("16x16", 1024)
    assert (tcp["baseline"], tcp["tcp_share"]) == ("transport=protobuf", None)
    assert protobuf["tcp_share"] == pytest.approx(tcp["time_s"] / protobuf["time_s"])
    for row in rows:
        assert None not in [row[f"{name}_s"] for name in ("serialise", "transfer", "connect")]
        assert (row["p90_s"] is not None) == (row["samples"] >= 100)
        assert (row["p99_s"] is not None) == (row["samples"] >= 1000)
    table = dlbench.run("report", "run.jsonl", "--verbose").stdout
    assert all(
        words in table for words in ("stock,keeping", "nothing clearly beats", "deserialise")
    )
    assert all(row["allocator"] == "stock" and "stock allocator" in row["route"] for row in rows)
    assert max(map(len, table.splitlines())) <= 80


def test_many_tiny_calls_fit_and_a_chatty_server_does_not_block(dlbench, grpc):
    chatty = patched(
        dlbench,
        "TransferEnd.load = lambda *a, real=TransferEnd.load: (print('x' * 9999), real(*a))",
    )
    words = ["--size=64", "--concurrency=64", "--transport=bytes", "--allocator=stock,keeping"]
    assert [row["status"] for row in grpc(*words, chatty, ONCE)] == ["ok"] * 2


def test_concurrency_chunks_compression_and_tls(grpc):
    words = ["--concurrency=3", "--chunk-size=7000", "--compression=none,gzip", "--tls=on"]
    rows = grpc("--size=100KiB", "--direction=roundtrip", "--allocator=keeping", *words, ONCE)
    assert [row["status"] for row in rows] == ["ok"] * 7 + ["unsupported"]


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["torch", "tensorflow", "mxnet"])
def test_tensors_start_and_end_as_a_frameworks(grpc, framework):
    contestant(framework)
    # One allocator for all transports takes one pair of workers.
    words = ["--size=30x40,1001", "--direction=roundtrip", "--allocator=keeping"]
    rows = grpc(*words, f"--framework={framework}")
    assert [row["dtype"] for row in rows if row["verified"]] == ["float32"] * 4 + ["uint8"] * 4
    assert f"(server: {framework} " in rows[0]["route"]


def test_single_messages_past_2_gib_are_unsupported_without_a_try(dlbench, grpc):
    no_worker = patched(dlbench, "os._exit(9)")
    rows = grpc("--size=2GiB,2.5GiB", "--transport=protobuf,bytes", no_worker, status=2)
    assert [row["status"] for row in rows] == ["unsupported"] * 4


@pytest.mark.slow
def test_a_stream_carries_2_5_gib(grpc):
    [row] = grpc("--size=2.5GiB", "--transport=stream", ONCE)
    assert (row["status"], row["payload_bytes"]) == ("ok", 5 * 2**29)


ON_ARRIVAL = """
real = TransferEnd._arrive
def arrive(self, array, start):
    if array.nbytes == 2048:
        {}
    real(self, array, start)
TransferEnd._arrive = arrive
"""
FAULTS = {
    "one wrong element": ("array = array.copy(); array[-1] = 0", "wrong-result", "1 of 512"),
    "stale": ("array = vars(self).setdefault('kept', array.copy())", "wrong-result", "512 of"),
    "a dead server": ("os.kill(os.getpid(), signal.SIGKILL)", "crash", "server was lost"),
    "a stalled server": ("time.sleep(1000)", "timeout", "--timeout 3"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_costs_its_own_size_alone(dlbench, grpc, fault):
    code, status, reason = FAULTS[fault]
    broken = patched(dlbench, ON_ARRIVAL.format(code))
    words = ["--size=1KiB,2KiB,4KiB", "--transport=stream,tcp", "--timeout=3", "--budget=0.002"]
    rows = grpc(*words, broken, ONCE, status=1)
    assert [row["status"] for row in rows] == ["ok", "ok", status, status, "ok", "ok"]
    assert all(reason in row["reason"] and row["time_s"] is None for row in rows[2:4])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["grpc", "--size=4M"], "could be 4MiB or 4MB"),
        (["grpc", "--size=0"], "from 1"),
        (["grpc", "--transport=steam"], "did you mean stream?"),
        (["grpc", "--server=http://x"], "HOST:PORT"),
        (["grpc", "--ca=none.pem"], "--server"),
        (["serve", "--bind=0.0.0.0:0"], "a token is required"),
        (["serve", "--cert=x"], "both --cert and --key"),
        (["serve", "--token-file=none"], "none: No such file"),
    ],
)
def test_bad_options_get_one_line(dlbench, words, cause):
    dlbench.variables["DLBENCH_TOKEN"] = ""
    assert cause in dlbench.refusal("comm", *words)


def test_the_generated_message_is_that_of_the_proto_file(tmp_path):
    if not shutil.which("protoc"):
        missing("protoc is not installed")
    target = f"--descriptor_set_out={tmp_path / 'set'}"
    subprocess.run(["protoc", target, "dlbench/transfer/tensor.proto"], cwd=ROOT, check=True)
    from google.protobuf.descriptor_pb2 import FileDescriptorSet

    [file] = FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file
    for field in file.message_type[0].field:
        field.ClearField("json_name")
    assert file.SerializeToString() == tensor_pb2.DESCRIPTOR.serialized_pb
