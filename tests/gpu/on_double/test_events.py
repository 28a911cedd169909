"""The native CUDA code against the double of the driver."""

import ctypes
import gc
import os
import types

import pytest

import dlbench
from dlbench import native

STREAM, OTHER_STREAM, SECOND_DEVICES_STREAM = 1, 2, 17
KERNEL_NS, LAUNCH_NS = 3_000_000, 5000

double = ctypes.CDLL("libcuda.so.1")
double.double_log.restype = ctypes.c_char_p
wait = double.double_wait


def launch(stream=STREAM):
    assert double.double_depth() == 0, "our context was left current around the framework's code"
    double.double_launch(ctypes.c_size_t(stream), ctypes.c_int64(KERNEL_NS))


def log():
    names = double.double_log().decode().replace("_v2", "").split()
    return [name for name in names if name not in ("cuCtxPushCurrent", "cuCtxPopCurrent")]


@pytest.fixture(autouse=True)
def _nothing_leaks():
    double.double_reset(0)
    yield
    gc.collect()
    assert double.double_leaks() == 0


def test_the_order_of_calls(loop):
    assert loop.sample_cuda(launch, wait, 2, 0, STREAM, False) == [KERNEL_NS] * 2
    assert log() == [
        *["cuDeviceGet", "cuDevicePrimaryCtxRetain", "cuStreamGetCtx"],
        *["cuEventCreate"] * 4,
        *["cuLaunchHostFunc", "cuEventRecord", "launch", "cuEventRecord", "wait"] * 2,
        *["cuEventSynchronize", "cuEventElapsedTime"] * 2,
        *["cuEventDestroy"] * 4,
        "cuDevicePrimaryCtxRelease",
    ]


def test_events_on_a_stream_that_is_not_held_would_count_the_launch(loop):
    with dlbench.Timer("cuda:0", STREAM) as timer:
        launch()
    assert round(timer.elapsed_s * 1e9) == KERNEL_NS + LAUNCH_NS
    assert loop.sample_cuda(lambda: [launch(), launch()], wait, 1, 0, STREAM, False) == [
        2 * KERNEL_NS
    ]


def test_a_call_that_waits_for_the_held_stream_is_refused_and_does_not_hang():
    with pytest.raises(RuntimeError, match="the call waits for the GPU"):
        native.loop().sample_cuda(lambda: [launch(), wait()], wait, 2, 0, STREAM, False)
    assert native.loop().sample_cuda(launch, wait, 1, 0, STREAM, False) == [KERNEL_NS]


def test_a_setup_has_finished_before_the_flush_and_the_first_event(loop):
    def setup():
        launch()
        return (STREAM,)

    assert loop.sample_cuda(launch, wait, 1, 0, STREAM, True, setup) == [KERNEL_NS]
    steps = ["launch", "wait", "cuMemsetD8Async", "cuEventRecord", "launch", "cuEventRecord"]
    assert [name for name in log() if name in steps][:6] == steps


def test_events_on_the_wrong_stream_would_time_nothing(loop):
    assert loop.sample_cuda(launch, wait, 1, 0, OTHER_STREAM, False) == [0]


@pytest.mark.parametrize(("waiting", "busy"), [(wait, 0), (None, 1)])
def test_without_the_wait_the_clock_would_stop_before_the_work(loop, waiting, busy):
    loop.sample(launch, waiting, 1, 1)
    assert double.double_busy() == busy


def test_events_are_waited_for_before_they_are_read(loop):
    assert loop.sample_cuda(launch, None, 3, 0, STREAM, False) == [KERNEL_NS] * 3


@pytest.mark.parametrize("stream", [None, 0])
def test_a_cold_call_follows_a_finished_flush_that_is_not_timed(loop, stream):
    times = loop.sample_cuda(lambda: launch(0), wait, 2, 0, stream, True)
    steps = [name for name in log() if name in ("cuMemsetD8Async", "cuCtxSynchronize", "launch")]
    assert steps[:6] == ["cuMemsetD8Async", "cuCtxSynchronize", "launch"] * 2
    assert stream is None or times == [KERNEL_NS] * 2


@pytest.mark.parametrize("variable", ["DOUBLE_USUAL", "DOUBLE_MIG"])
def test_a_flush_takes_persisting_lines_and_their_part_of_the_cache(loop, monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    double.double_set_aside(ctypes.c_size_t(4096))
    loop.sample_cuda(lambda: launch(0), wait, 1, 0, None, True)
    assert log().index("cuCtxResetPersistingL2Cache") < log().index("cuMemsetD8Async")
    assert double.double_set_aside_at_memset() == 0
    assert double.double_set_aside(ctypes.c_size_t(0)) == 4096


def test_a_shared_buffer_opens_by_its_handle(loop, monkeypatch):
    monkeypatch.setenv("DOUBLE_NO_IPC", "1")
    with pytest.raises(RuntimeError, match="cuIpcGetMemHandle failed"):
        loop.share_buffer(0, 100)
    with pytest.raises(RuntimeError, match="no handle"):
        loop.open_buffer(0, b"short")
    monkeypatch.delenv("DOUBLE_NO_IPC")
    if not (child := os.fork()):  # Its buffer is kept for good.
        address, handle = loop.share_buffer(0, 100)
        os._exit(loop.open_buffer(0, handle) != address)
    assert os.waitpid(child, 0)[1] == 0


def fail_each_call_in_turn(action):
    """Yields the name of each driver call whose failure `action` did not report."""
    action()
    for failing in range(1, double.double_calls() + 1):
        double.double_reset(failing)
        message = None
        try:
            action()
        except RuntimeError as error:
            message = str(error)
        names = [name for name in double.double_log().decode().split() if name.startswith("cu")]
        name = names[failing - 1].removesuffix("_v2")
        assert double.double_leaks() == 0, f"call {failing}, {name}"
        assert message in (None, f"{name} failed with CUDA_ERROR_UNKNOWN (999)")
        if message is None:
            yield name


CLEANING_UP = {
    "cuCtxPushCurrent",
    "cuCtxPopCurrent",
    "cuEventDestroy",
    "cuMemFree",
    "cuDevicePrimaryCtxRelease",
}


def test_any_call_of_the_loop_may_fail(loop):
    unreported = fail_each_call_in_turn(lambda: loop.sample_cuda(launch, wait, 2, 0, STREAM, True))
    assert set(unreported) == CLEANING_UP


def test_any_call_of_the_timer_may_fail():
    def time_once():
        with dlbench.Timer("cuda:0"):
            launch()

    assert set(fail_each_call_in_turn(time_once)) == CLEANING_UP - {"cuMemFree"}


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
@pytest.mark.parametrize("place", [0, 1])
def test_a_python_error_passes_through(loop, error, place):
    def fail():
        raise error

    callables = [launch, wait]
    callables[place] = fail
    with pytest.raises(error):
        loop.sample_cuda(*callables, 2, 0, STREAM, True)


def test_a_stream_of_another_device_is_refused(loop):
    with pytest.raises(RuntimeError, match="does not belong to cuda:0"):
        loop.sample_cuda(launch, wait, 1, 0, SECOND_DEVICES_STREAM, False)


@pytest.mark.parametrize(
    "stream",
    [
        STREAM,
        types.SimpleNamespace(cuda_stream=STREAM),
        types.SimpleNamespace(ptr=STREAM),
        types.SimpleNamespace(__cuda_stream__=lambda: (0, STREAM)),
    ],
)
def test_the_timer_times_its_stream_alone(stream):
    launch()
    with dlbench.Timer(device="cuda:0", stream=stream) as timer:
        launch()
        for _ in range(3):
            launch(OTHER_STREAM)
    assert timer.elapsed_s == pytest.approx(KERNEL_NS / 1e9, abs=2 * LAUNCH_NS / 1e9)


def test_without_a_stream_the_timer_covers_every_stream():
    launch(SECOND_DEVICES_STREAM)
    with dlbench.Timer(device="cuda:1") as timer:
        launch(SECOND_DEVICES_STREAM)
    assert timer.elapsed_s == pytest.approx((KERNEL_NS + LAUNCH_NS) / 1e9)


def test_the_timer_refuses_what_is_no_stream_or_device():
    with pytest.raises(TypeError, match="stream"):
        dlbench.Timer("cuda:0", stream="main")
    with pytest.raises(RuntimeError, match="cuDeviceGet"):
        dlbench.Timer("cuda:7")


def test_uuids_come_in_cudas_order():
    assert native.bound().cuda_device_uuids() == ["a0" * 16, "b1" * 16]
