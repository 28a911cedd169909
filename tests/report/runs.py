"""Groups of every kind that has a chart, from chosen times."""

from msgspec.structs import replace

from dlbench.results.records import Epoch, Roofline, Work
from tests.recorded import by, case, explained, group, measured

ROOF = Roofline(
    instruction_set="AVX2", flop_per_s=1e11, bytes_per_s=2e10, impossible_flop_per_s=1e12
)


def rivals(benchmark, time_ms, work, labels=("torch", "mxnet"), kind="kernel", **parameters):
    rows = [by(name, time_ms * (1 + n / 2), labels[n]) for n, name in enumerate(["torch", "mxnet"])]
    rows = [case(row, benchmark, work, kind, **parameters) for row in rows]
    return replace(group(*rows), id=rows[0].entry.case)


def changed(own, change):
    return replace(own, rows=[change(row) for row in own.rows])


def with_turns(row, **fields):
    return replace(
        row,
        replicates=[
            replace(item, turns=[replace(turn, **fields) for turn in item.turns])
            for item in row.replicates
        ],
    )


def gemm(sizes=(64, 256, 1024), slowed=1, **options):
    groups = [
        rivals(
            "gemm",
            slowed * n**3 / 2e7,
            Work(flops=2 * n**3, moved_bytes=12 * n * n),
            shape=f"{n}x{n}x{n}",
            **options,
        )
        for n in sizes
    ]
    return [changed(group, lambda row: replace(row, roofline=ROOF)) for group in groups]


def batchnorm(**options):
    work = Work(moved_bytes=10**6, rate="bytes")
    return [rivals("batchnorm", n, work, shape="4x5x6", axis=n, **options) for n in (1, 2)]


def throughput(**options):
    return [
        rivals(
            "net",
            batch / threads,
            Work(samples=batch),
            kind="model",
            batch_size=batch,
            threads=threads,
            **options,
        )
        for batch in (8, 32)
        for threads in (1, 2)
    ]


def training(**options):
    def trained(row):
        [turn] = row.replicates[0].turns
        turns = [replace(turn, losses=[loss]) for loss in (2.0, 1.0, 0.5)]
        epochs = [Epoch(turns=1, test_loss=1.0, accuracy=share) for share in (0.5, 0.7, 0.8)]
        return replace(row, replicates=[replace(row.replicates[0], turns=turns, epochs=epochs)])

    return [
        changed(
            rivals("taught", 5, Work(samples=8), kind="model", data="idx", epochs=3, **options),
            trained,
        )
    ]


def transfers(**options):
    return [
        rivals(
            "grpc",
            0.1 + size / 1e6,
            Work(payload_bytes=size, moved_bytes=size, rate="bytes"),
            kind="transfer",
            size=str(size),
            transport="stream",
            **options,
        )
        for size in (2**10, 2**20, 2**24)
    ]


def transports():
    def sent(size, number, name):
        row = case(
            by("numpy", size * (1 + number)),
            "grpc",
            Work(payload_bytes=size << 20, moved_bytes=size << 20),
            "transfer",
            size=f"{size}MiB",
            transport=name,
        )
        return replace(row, entry=replace(row.entry, name=f"transport={name}"))

    names = list(enumerate(["tcp", "stream", "bytes"]))
    return [
        replace(group(*(sent(size, *name) for name in names)), id=str(size)) for size in (4, 64)
    ]


def scaling(**options):
    rows = []
    for ranks in (1, 2):
        work = Work(samples=8 * ranks, gradient_bytes=1000)
        for n, row in enumerate(
            rivals("spread", 9 + ranks, work, kind="model", ranks=ranks, **options).rows
        ):
            entry = replace(row.entry, baseline=2 * ranks - 2, anchor=n if ranks > 1 else None)
            parts = {"compute": [9_000_000], "communication": [1_500_000], "waiting": [500_000]}
            rows.append(with_turns(replace(row, entry=entry), phases_ns=parts if ranks > 1 else {}))
    return [group(*rows)]


def breakdown(**_):
    return [
        explained({"torch": 100, "mxnet": 140}, {("conv", "a b"): (30, 45), ("sgd", "u"): (9, 9)})
    ]


def failure(labels=("torch",)):
    return [group(case(measured(labels[0], (), "crash", f"{labels[0]} died"), "rnn", hidden=4))]


KINDS = [gemm, batchnorm, throughput, training, transfers, scaling, breakdown, failure]


def everything(**options):
    return [own for kind in KINDS for own in kind(**options)]
