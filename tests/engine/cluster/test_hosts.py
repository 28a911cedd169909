"""Runs from a host file, between two network namespaces that each have an sshd."""

import os
import shutil
import signal

import pytest

from benchmarks.harness.namespaces import ADDRESSES, TwoHosts
from dlbench.results.reader import ResultFile
from tests.engine.cluster.faults import failing_at_52_bytes, torch_with
from tests.running import contestant, missing, wait_until

pytestmark = pytest.mark.slow
FAR = ADDRESSES[1]
SUM = ["comm", "allreduce", "--hosts=hosts", "--replicates=1"]


@pytest.fixture
def hosts(dlbench):
    if os.geteuid():
        pytest.skip("network namespaces need root")
    for program in ("ip", "mpirun", "sshd"):
        if not shutil.which(program):
            missing(f"{program} is not installed")
    (dlbench.folder / "hosts").write_text("".join(f"{address} slots=1\n" for address in ADDRESSES))
    with TwoHosts() as made:
        dlbench.variables, dlbench.prefix = made.serve_ssh(dlbench.folder), made.on(0)
        yield made


def await_only_sshd(hosts):
    servers = {server.pid for server in hosts.servers}
    wait_until(lambda: {*hosts.processes(0), *hosts.processes(1)} <= servers)


@pytest.mark.parametrize(
    "name", ["torch", pytest.param("tensorflow", marks=pytest.mark.exhaustive), "mxnet"]
)
def test_two_hosts_train(dlbench, hosts, name):
    contestant(name)
    words = ["--hosts=hosts", "--batch-size=4", "--replicates=1", "--output=out.jsonl"]
    [row] = dlbench.rows_of("macro", "alexnet", *words, "--framework", name)
    assert (row["verified"], row["rank_hosts"].split()) == (True, ADDRESSES)
    [group] = ResultFile(dlbench.folder / "out.jsonl", print).groups()
    far = group.rows[0].runtime.ranks[1]
    assert (far.hostname, far.version) == ("far", row["framework_version"])
    assert far.machine.cpu
    await_only_sshd(hosts)


def test_hosts_that_differ_get_a_warning(dlbench, hosts):
    other = torch_with(dlbench, "if os.uname().nodename == 'far': torch.__version__ = '2.0.7'")
    [row] = dlbench.rows_of(*SUM, "--size=4", "--framework", other)
    assert f"{FAR} has 2.0.7" in row["warnings"]


@pytest.mark.parametrize(
    ("code", "status"), [("os.abort()", "crash"), ("time.sleep(999)", "timeout")]
)
def test_a_far_rank_that_fails_is_named_and_leaves_nothing(dlbench, hosts, code, status):
    words = ["--size=48,52,56", "--timeout=10", "--framework", failing_at_52_bytes(dlbench, code)]
    rows = dlbench.rows_of(*SUM, *words, status=1)
    assert [row["status"] for row in rows] == ["ok", status, "ok"]
    assert f"rank 1 on {FAR}" in rows[1]["reason"]
    await_only_sshd(hosts)


def test_a_host_that_cannot_be_reached_costs_the_cases_that_need_it(dlbench, hosts):
    contestant("torch")
    hosts.servers[1].kill()
    words = ["--hosts=hosts", "--ranks=1,2", "--batch-size=4", "--replicates=1"]
    one, two = dlbench.rows_of("macro", "alexnet", *words, "--framework=torch", status=1)
    assert (one["status"], two["status"]) == ("ok", "unavailable")
    assert f"rank 1's host {FAR} cannot be reached" in two["reason"]
    assert "refused" in two["reason"]
    await_only_sshd(hosts)


def test_a_silent_host_is_given_up_with_its_ssh(dlbench, hosts):
    contestant("torch")
    hosts.servers[1].send_signal(signal.SIGSTOP)
    [row] = dlbench.rows_of(*SUM, "--size=4", "--timeout=3", "--framework=torch", status=1)
    assert f"{FAR} cannot be reached: it did not answer in time" in row["reason"]
    await_only_sshd(hosts)


def test_the_far_hosts_gpus_and_variables_count(dlbench, hosts):
    """The coordinator has no GPU, and holds no rank."""
    (dlbench.folder / "hosts").write_text(f"{FAR} slots=2")
    dlbench.variables["NCCL_MARK"] = "passed on"
    telling = torch_with(dlbench, "print(os.environ['NCCL_MARK'], flush=True); os._exit(1)")
    [row] = dlbench.rows_of(*SUM, "--size=4", "--gpus=98,99", "--framework", telling, status=1)
    assert f" on {FAR}" in row["reason"]
    assert "passed on" in row["reason"]


@pytest.mark.parametrize("blow", ["the link is cut", "the coordinator is killed"])
def test_far_ranks_do_not_outlive_their_run(dlbench, hosts, blow):
    stuck = failing_at_52_bytes(dlbench, f"open('{dlbench.folder}/stuck', 'w'); time.sleep(999)")
    process = dlbench.start(*SUM, "--size=48,52", "--framework", stuck, "--format=csv")
    wait_until((dlbench.folder / "stuck").exists)
    if blow == "the link is cut":
        hosts.cut()
        first, second = process.communicate()[0].splitlines()[1:]
        assert ",ok," in first
        assert f"rank 1 on {FAR}" in second
    else:
        process.kill()
        process.communicate()
        await_only_sshd(hosts)

    def commands():
        return os.popen(f"ps -o args= -p {','.join(map(str, hosts.processes(1)))}").read()

    wait_until(lambda: "bootstrap.py" not in commands() and "cluster.agent" not in commands())
