"""Groups built from chosen times, so that statistics and reports are tested exactly."""

import msgspec
from msgspec.structs import replace

from dlbench.results.records import Entry, Group, Header, Measured, Replicate, Runtime, Turn, Work
from dlbench.system.machine import Machine

HEADER = Header(
    format=1,
    dlbench="0.1.0",
    command=["micro", "gemm"],
    seed=0,
    started="2026-01-01T00:00:00+00:00",
    machine=Machine(
        cpu="Test CPU",
        architecture="x86_64",
        cores=2,
        processors=2,
        cpu_quota=None,
        memory_bytes=2**33,
        system="Linux 6",
        python="3.11.7",
        governor=None,
        load_average=0.0,
        variables={},
    ),
)
RUNTIME = Runtime(
    version="1.0",
    python="3.11.7",
    threads=1,
    vendor_kernels=None,
    libraries="",
    cpus=[0],
    timer="fake",
    resolution_ns=1,
    floor_ns=1.0,
    route="mm",
    execution="eager",
    device="cpu",
    dtype="float32",
)


def measured(label, medians_ns=(), status="ok", reason=None, **turn_fields):
    turns = [[Turn(start_s=0, wall_ns=[time], cpu_ns=time, **turn_fields)] for time in medians_ns]
    return Measured(
        entry=Entry(
            benchmark="gemm",
            case="gemm/shape=100x100x100",
            parameters={"shape": "100x100x100"},
            label=label,
            framework="numpy",
            where=None,
            name=label,
            baseline=0,
        ),
        kind="kernel",
        work=Work(flops=2_000_000),
        status=status,
        reason=reason,
        runtime=RUNTIME,
        error=1e-7 if status == "ok" else None,
        verified=status == "ok",
        replicates=[
            Replicate(first_call_ns=5_000_000, warm_up_ns=[], calls=1, turns=turn) for turn in turns
        ],
    )


def timed_alone(name, time_ns, sharing=1.0, clock=1.0, scatter=(1, 1.004, 0.996)):
    """A case of its own, on a core whose sharing slows the yardstick by that factor."""
    row = measured("numpy", [1])
    yardstick_ns = [round(20_000 * clock), round(15_000 * clock * sharing)] if sharing else []
    replicates = [
        replace(
            row.replicates[0],
            turns=[
                Turn(start_s=0, wall_ns=[round(time_ns * by)], cpu_ns=1, yardstick_ns=yardstick_ns)
            ]
            * 5,
        )
        for by in scatter
    ]
    entry = replace(row.entry, case=f"gemm/shape={name}", parameters={"shape": name})
    return group(replace(row, entry=entry, replicates=replicates))


def group(*rows):
    return Group(id="g", budget_s=1, margin=0.02, elapsed_s=1, rows=list(rows))


def case(row, benchmark, work=None, kind="kernel", **parameters):
    """The same measurement, as another case."""
    entry = replace(
        row.entry,
        benchmark=benchmark,
        case="/".join([benchmark, *(f"{key}={value}" for key, value in parameters.items())]),
        parameters=parameters,
    )
    return replace(row, entry=entry, kind=kind, work=work or row.work)


def by(framework, time_ms, label=None, scatter=(1, 1.004, 0.996)):
    row = measured(label or framework, [round(time_ms * 1e6 * factor) for factor in scatter])
    return replace(row, entry=replace(row.entry, framework=framework))


def explained(steps_ms, kernels_ms):
    """`kernels_ms` has a time for each step by (kernel, layers), or None where it crashed."""
    rows = [
        case(by(name, time), "net", Work(samples=8), "model") for name, time in steps_ms.items()
    ]
    for (kernel, layers), times in kernels_ms.items():
        baseline = len(rows)
        for name, time in zip(steps_ms, times, strict=True):
            row = by(name, time) if time else measured(name, (), "crash", "it died")
            row = case(row, kernel, shape=f"{baseline}x4", execution="graph")
            entry = replace(row.entry, layers=layers.split(), baseline=baseline, framework=name)
            rows.append(replace(row, entry=entry))
    return group(*rows)


def write(path, groups, **header):
    records = [replace(HEADER, **header), *groups]
    path.write_bytes(b"".join(msgspec.json.encode(record) + b"\n" for record in records))
    return path
