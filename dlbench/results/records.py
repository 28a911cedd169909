"""The lines of a result file. A field added here needs a default, so that older files open."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from dlbench.specs.options import Value
from dlbench.system.machine import Machine

FORMAT = 1
METHOD = 2  # Of summarising a group.
# In place of a layer's name: an empty call, which times the way into a graph or into autograd.
ENTRY = "(entry)"

Status = Literal[
    "ok", "unsupported", "unavailable", "wrong-result", "out-of-memory", "timeout", "crash"
]
Metric = Literal["wall", "device"]
Count = Annotated[int, Meta(ge=1, le=2**63 - 1)]
Index = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Record(Struct, frozen=True, kw_only=True, omit_defaults=True):
    pass


class Header(Record, frozen=True, kw_only=True):
    format: int
    dlbench: str
    command: list[str]
    seed: int
    started: str
    machine: Machine
    planned_groups: Index = 0  # 0 in older files.
    suite: list[str] = []  # A user's own, as lines of TOML, without its output or any secret.


class Load(Record, frozen=True, kw_only=True):
    """How the row's processors were used during one turn. Times are summed over threads or them."""

    elapsed_ns: Count
    waited_ns: Index = 0  # Its threads were ready to run, and had no processor.
    throttled_ns: Index = 0  # A cgroup's quota held them back.
    idle_ns: Index = 0
    # Used by other programs. The kernel counts in ticks, so only a sum over turns means much.
    rivals_ns: int = 0
    stolen_ns: Index = 0  # By a hypervisor, in ticks too.

    def taken_ns(self, timed_ns: int) -> float:
        """Gives the timed calls' share of the time that the machine kept from the row's threads."""
        share = min(1.0, timed_ns / max(1, self.elapsed_ns))
        return share * (max(self.waited_ns, self.throttled_ns) + self.stolen_ns)


class Stretch(Record, frozen=True, kw_only=True):
    """A turn of load. Each list has a value for each request, as the turn's `wall_ns` has."""

    rate_per_s: float = 0.0  # That was offered; 0 for a fixed concurrency.
    elapsed_ns: Count  # In which so many requests ended.
    due_ns: list[Index]
    failures: list[str] = []  # The cause, or empty for a request that was answered.
    first_token_ns: list[Index] = []  # From when it was due. This and the next are a server's.
    later_token_ns: list[Index] = []  # 0 where the reply does not tell.
    tokens: list[Index] = []  # Likewise.
    prompt_tokens: float = 0.0  # The mean, as the server counts them.
    late_ns: Index = 0  # By which the client sent a request after it was due, on average.
    is_client_behind: bool = False
    is_overloaded: bool = False
    is_cached: bool = False  # The server had most of a prompt in its cache.
    is_truncated: bool = False  # It counted fewer tokens in a prompt than that has words.
    meets_limit: bool | None = None


class Turn(Record, frozen=True, kw_only=True):
    """One row's share of a round."""

    start_s: float  # Since the group began.
    wall_ns: Annotated[list[Count], Meta(min_length=1)]  # One sample for each block of calls.
    cpu_ns: int
    call_ns: list[Count] = []  # Where a block is a mix of batches, the time of each.
    phases_ns: dict[str, list[int]] = {}  # Named parts of each sample, or of the median one.
    device_ns: list[int] = []  # Of older files; see older_files.py.
    throttling: list[str] | None = None  # The GPU's reasons as the turn ended; None if unknown.
    losses: list[float] = []  # In training on data, that of each step.
    yardstick_ns: list[Count] = []  # As the turn ended; see csrc/probes/probes.hpp.
    load: Load | None = None  # None in older files, and where the work is on another host.
    gpu_clock_mhz: int | None = None  # As the turn ended.
    stretch: Stretch | None = None

    def __post_init__(self) -> None:
        if own := self.stretch:
            lists = own.due_ns, own.failures, own.first_token_ns, own.later_token_ns, own.tokens
            if {len(values) for values in lists} - {0, len(self.wall_ns)}:
                raise ValueError("a turn's lists are not of the same requests")


class DeviceTurn(Record, frozen=True, kw_only=True):
    """One row's share of a round of device time. Each list has a value for each call."""

    span_ns: Annotated[list[Count], Meta(min_length=1)]
    busy_ns: list[Count] = []  # This and the next come from CUPTI alone.
    launches: list[Count] = []
    gpu_clock_mhz: int | None = None


class Epoch(Record, frozen=True, kw_only=True):
    turns: Count  # How many of the replicate's turns it took.
    test_loss: float | None
    accuracy: float | None


class Replicate(Record, frozen=True, kw_only=True):
    first_call_ns: Count
    warm_up_ns: list[float]  # For one call, in each window of the warm-up.
    calls: Count  # In each block.
    turns: Annotated[list[Turn], Meta(min_length=1)]
    peak_resident_bytes: int | None = None
    epochs: list[Epoch] = []
    connect_ns: int | None = None
    operators_ns: dict[str, float] = {}  # In one call, by the framework's own profiler.
    device_turns: list[DeviceTurn] = []
    scouted_calls: Index = 0  # Untimed, in looking for calls that are slow now and then.


class RankFacts(Record, frozen=True, kw_only=True):
    host: str  # As the host file or the job names it.
    hostname: str
    device: str
    cpus: list[int]
    version: str
    python: str
    machine: Machine


class ModuleFacts(Record, frozen=True, kw_only=True):
    """The facts about a row of a user's model."""

    about: str  # The model and its inputs, in a sentence.
    reference: str
    max_error: float | None  # None where its quality alone decides.
    doubt: str = ""  # Why nothing could be checked.
    checked_samples: int = 0
    without_dropout: bool = False  # The checked step, unlike the timed ones.
    cosine: float | None = None
    top1_agreement: float | None = None
    converted: float | None = None  # The share of its products' weights in a reduced precision.
    export_s: float | None = None
    graph_breaks: int | None = None
    fall_backs: list[str] = []
    read_bytes: Index | None = None  # The weights and the cache, in decoding one token.
    quality: float | None = None
    quality_measure: str | None = None
    min_quality: float = 0.0
    quality_samples: int = 0
    saved: str | None = None  # Under --save: the folder of its file, or empty if it has none.
    save_failure: str = ""

    def is_past_limits(self, error: float | None) -> bool:
        is_poor = self.quality is not None and self.quality < self.min_quality
        return is_poor or bool(self.max_error and error and error > self.max_error)


class JudgeFacts(Record, frozen=True, kw_only=True):
    """The facts about a row of `judge`, over all of its replicates."""

    about: str  # The reference and its inputs.
    is_candidate: bool
    seed: int
    timed_calls: int = 0
    checked_calls: int = 0
    variations: list[str] = []  # The other inputs that it was right on.
    build_s: float = 0.0  # Running its file and its constructor, the slowest time.
    doubt: str = ""  # Why it is unverified.
    cautions: list[str] = []
    framework_share: float | None = None  # Of a candidate's time, in the framework's operators.
    only_framework: bool = False  # No kernel of its own ran.
    peak_bytes: int | None = None  # That one call takes, beyond what was held before it.


class Runtime(Record, frozen=True, kw_only=True):
    """Read back from the process that ran."""

    version: str
    python: str
    threads: int | None
    vendor_kernels: bool | None
    libraries: str
    cpus: list[int]
    timer: str
    resolution_ns: int
    floor_ns: float
    route: str | None = None
    execution: str | None = None
    usual_execution: str | None = None  # A kernel's, when the case names none.
    device: str | None = None
    dtype: str | None = None
    parameters: int | None = None  # Counted in the model that the framework built.
    exchange: str | None = None  # Between ranks: `all-reduce`, or `push and pull`.
    ranks: list[RankFacts] = []
    module: ModuleFacts | None = None
    judged: JudgeFacts | None = None
    warnings: list[str] = []


class GpuUse(Record, frozen=True, kw_only=True):
    """A row's use of its GPU. What NVML could not give is None, and `missing` says why."""

    uuid: str
    name: str | None
    driver: str | None
    sm_clock_mhz: int | None
    memory_clock_mhz: int | None
    peak_memory_bytes: int | None
    power_w: float | None
    energy_j: float | None  # For one call.
    other_processes: int | None
    missing: dict[str, str] = {}

    def why_missing(self) -> str | None:
        return "; ".join(f"{what}: {why}" for what, why in self.missing.items()) or None


class Work(Record, frozen=True, kw_only=True):
    """What one call does."""

    flops: Index | None = None
    payload_bytes: Index | None = None
    moved_bytes: Index | None = None  # Every input and output, once.
    rate: Literal["flops", "bytes"] = "flops"  # Which of the two a table shows.
    samples: Index | None = None  # A model's batch, over all ranks.
    gradient_bytes: Index | None = None  # Of a model that runs on ranks.
    tokens: Index | None = None  # That a language model takes in, over the batch.


class Roofline(Record, frozen=True, kw_only=True):
    """The machine's limits, on the case's threads and at its size."""

    instruction_set: str
    flop_per_s: Annotated[float, Meta(gt=0)] | None  # None where special units outrun the probe.
    bytes_per_s: Annotated[float, Meta(gt=0)] | None  # None for a case that fits a GPU's cache.
    impossible_flop_per_s: float  # A rate above this means that the measurement is broken.


class Entry(Record, frozen=True, kw_only=True):
    """One case and one contestant, as planned."""

    benchmark: str
    case: str
    parameters: dict[str, Value]
    label: str
    framework: str
    where: str | None
    name: str  # What tells it from the rows it is compared with: its label, or `axis=2`.
    baseline: Index  # The position in the group of the row that it is compared with.
    anchor: Index | None = None  # That of a second one: the same contestant on axis 1, say.
    variables: str = ""  # Those that a suite gave its contestant.
    options: dict[str, str] = {}  # Its contestant's own dtype or execution, in place of the case's.
    labels: dict[str, str] = {}  # As a config file has them: its flag, and names that a user typed.
    # For a kernel of the step that has the same `name`: the layer behind each of its calls.
    layers: list[str] = []
    source_digest: str = ""  # Of the user's file. Release 8eb7e75 recorded none.
    revision: str = (
        ""  # Its commit. That of a working tree with edits ends in `+` and their digest.
    )

    @classmethod
    def of_no_case(cls, name: str) -> "Entry":
        return cls(
            benchmark="",
            case="",
            parameters={},
            label=name,
            framework="",
            where=None,
            name=name,
            baseline=0,
        )

    @property
    def asked(self) -> dict[str, Value]:
        return {**self.parameters, **self.options}

    @property
    def is_empty_call(self) -> bool:
        return self.layers == [ENTRY]


class ReportedEpoch(Record, frozen=True, kw_only=True):
    number: int
    accuracy: float | None
    loss: float | None
    perplexity: float | None = None  # On the validation set.


class Reported(Record, frozen=True, kw_only=True):
    """A tool script's own figures."""

    total_s: Annotated[float, Meta(gt=0)]
    batch_s: Annotated[float, Meta(gt=0)]
    epochs: list[ReportedEpoch]
    loss_is_perplexity: bool = False


class RevisionFacts(Record, frozen=True, kw_only=True):
    """The facts about a git revision's row."""

    packages: list[str]  # Those that its workers imported from the revision.
    helpers: list[str] = []  # Files that the revision lacks, and the working tree gave.
    unbuilt: str = ""  # The compiled sources that it changes, if no build compiled them.
    agrees: bool | None = None  # Whether it returned what its baseline did, if that can be said.
    detail: str = ""  # How the two differ, or why they cannot be compared.


class Measured(Record, frozen=True, kw_only=True):
    entry: Entry
    kind: str = ""  # Of workload. The reader fills it in where an older file lacks it.
    work: Work
    status: Status
    reason: str | None = None
    runtime: Runtime | None = None
    error: float | None = None
    verified: bool = False
    gpu: GpuUse | None = None
    roofline: Roofline | None = None
    replicates: list[Replicate] = []
    reported: Reported | None = None
    device_method: str = ""  # That of all its device turns.
    device_doubt: str = ""  # Why that is not CUPTI, or why there are none.
    revision: RevisionFacts | None = None

    @property
    def sampled(self) -> bool:
        return self.status == "ok" and self.reported is None


class Group(Record, frozen=True, kw_only=True):
    id: str
    budget_s: float
    margin: float
    elapsed_s: float  # Everything but starting workers.
    rows: Annotated[list[Measured], Meta(min_length=1)]
    forked: bool = False
    origins: Index = 0  # Replicate n comes from process n modulo this. 0 is a process for each.
    reloaded: bool = False  # Replicates ran in those very processes, and not in forks of them.
    trimmed: bool = False  # With enough replicates, its ratios are trimmed means.
    retry: bool = False  # It replaces an earlier line's group, which has a failed row.
    metric: Metric = "wall"  # What its ratios rest on.
    gate: Annotated[float, Meta(ge=0)] | None = None  # The slowdown that fails the run; a fraction.

    # 1, in older files, has the typical call as the time, and no drift between frameworks.
    method: Count = 1
    results_may_differ: bool = False  # Its revisions get verdicts even then.

    def __post_init__(self) -> None:
        if any(
            max(row.entry.baseline, row.entry.anchor or 0) >= len(self.rows) for row in self.rows
        ):
            raise ValueError("a row's baseline is not in its group")
        timed = [row.replicates for row in self.rows if row.sampled]
        rounds = {tuple(len(replicate.turns) for replicate in row) for row in timed}
        if len(rounds) > 1 or () in rounds:
            raise ValueError("the rows of a group do not have the same rounds")
        methods = [row.device_method for row in self.rows if row.sampled]
        traced = [row.replicates for row in self.rows if row.sampled and row.device_method]
        rounds = {tuple(len(replicate.device_turns) for replicate in row) for row in traced}
        if len(rounds) > 1 or not all(map(all, rounds)):
            raise ValueError("the rows of a group do not have the same rounds of device time")
        if self.metric == "device" and not (all(methods) and len(set(methods)) <= 1):
            raise ValueError("the rows of a group do not have device time by one method")
