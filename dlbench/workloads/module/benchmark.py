"""`dlbench macro` on a model of the user's: a file, or `hf:NAME`."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dlbench.engine import contestants
from dlbench.engine.contestants import Contestant
from dlbench.engine.plan import Case, PlannedGroup, Versus
from dlbench.engine.workload import Refused
from dlbench.errors import InputError, OptionError
from dlbench.frameworks.onnxruntime import HOW_TO_GET_CUDA
from dlbench.options import many, one, repeated
from dlbench.specs.module import PHASES, WIDE, ModuleJob
from dlbench.specs.options import Option, choice, integer, one_of, positive
from dlbench.specs.settings import DTYPE_ALIASES, EXECUTIONS, ITEM_BYTES, QUANTISED, REPLAYED
from dlbench.worker.modules.quality_study import Wanted
from dlbench.workloads.benchmark import Benchmark, Planning
from dlbench.workloads.literals import Parameter, error_share, parameter
from dlbench.workloads.measuring_options import SETTINGS, MeasuringOptions
from dlbench.workloads.module import quality
from dlbench.workloads.module.executor import MAX_ERROR
from dlbench.workloads.module.own_inputs import OwnInputs, read_inputs
from dlbench.workloads.module.preparing import ModelRun
from dlbench.workloads.module.saving import Saver
from dlbench.workloads.module.sources import is_source, open_source
from dlbench.workloads.module.sources.source import RUNTIMES, USUAL_LENGTH, ModelSource
from dlbench.workloads.module.workload import ModuleWorkload
from dlbench.workloads.sweeps import combinations, setup_of, with_threads

NAMES: dict[str, str] = {}
SIZES = [
    Option("batch_size", "N", integer(1, 1 << 20), "", "(default: the file's own, or 1)"),
    Option(
        "sequence_length",
        "N",
        integer(1, 1 << 20),
        "",
        f"in tokens; the context (default: {USUAL_LENGTH})",
    ),
]
_MODE = one_of(
    "mode",
    "infer|train|prefill|decode",
    "a forward pass; a training step; a language model's first token, or a later one",
)
_PROFILED_MODE = one_of("mode", "infer|train", "a forward pass, or a training step")
_DTYPES = [*ITEM_BYTES, QUANTISED]
_ATTENTION = one_of(
    "attention",
    "sdpa|eager|flex_attention|flash_attention_2|flash_attention_3",
    "how a model of transformers attends in PyTorch (default: its own choice)",
    "",
)._replace(metavar="sdpa|eager|...")


def _dtype(text: str) -> str:
    return choice(*_DTYPES)(DTYPE_ALIASES.get(text.lower(), text))


_WIDENED: dict[str, dict[str, Any]] = {
    "dtype": {
        "parse": _dtype,
        "help": ", ".join(_DTYPES),
    },
    "execution": {
        "parse": choice(*EXECUTIONS, REPLAYED),
        "metavar": "|".join([*EXECUTIONS, REPLAYED]),
    },
}
MODEL_SETTINGS = [*(own._replace(**_WIDENED.get(own.name, {})) for own in SETTINGS), _ATTENTION]


@dataclass(frozen=True, kw_only=True)
class ModuleOptions(MeasuringOptions):
    usual_budget_s = 3.0
    usual_frameworks = "the model's own, onnxruntime and openvino, if found"

    param: tuple[Parameter, ...] = repeated(
        lambda text: parameter(text, "mode", "inputs"),
        "NAME=VALUE,...",
        "a file's variable, or a model's free dimension or input",
        "cases",
    )
    inputs: Path | None = one(
        Path,
        "FILE|FOLDER",
        "texts in a CSV, TSV, JSON Lines or text file; a folder of images or WAV files; or an .npz",
        "cases",
    )
    column: tuple[str, ...] = many(str, "NAME[,NAME]", "the table's text, or its pair", "cases")
    min_quality: float | None = one(
        positive(1),
        "X",
        f"the least quality of a row that is recommended (default: {quality.LEAST_COSINE} for "
        f"a cosine, and else {quality.LEAST_SHARE})",
    )
    max_error: float | None = one(
        error_share,
        "X",
        f"the most error of such a row (default: {MAX_ERROR}, if it has no quality)",
    )
    save: Path | None = one(Path, "FOLDER", "write each runtime's timed file there, to deploy")


def find(name: str) -> Benchmark[ModuleOptions] | None:
    about = "Time your own model in each runtime, and check its outputs."
    return find_for("macro", name, about)


def find_for(command: str, name: str, about: str) -> Benchmark[ModuleOptions] | None:
    if not is_source(name) or (command == "explain" and name.lower().endswith(".keras")):
        return None
    swept = {
        "cases": [*SIZES, _MODE if command == "macro" else _PROFILED_MODE],
        "settings": MODEL_SETTINGS,
    }
    plan = functools.partial(_plan, name, command == "explain")
    return Benchmark((command, name), about, swept, ModuleOptions, plan)


def _plan(
    name: str, profiled: bool, options: ModuleOptions, planning: Planning
) -> list[PlannedGroup]:
    cases, found, near = model_cases(name, profiled, options, planning)
    if _attentions(options)[1:] and not (found[1:] or options.versus or options.revision):
        options = dataclasses.replace(options, versus=Versus("attention"))
    options = options.explaining(cases) if profiled and near else options
    return planning.groups(cases, options, found, near=near)


def model_cases(
    name: str, profiled: bool, options: ModuleOptions, planning: Planning
) -> tuple[list[Case], Sequence[Contestant], Path | None]:
    """Gives a model's cases, their contestants, and its path unless it cannot be found."""
    if options.column and not options.inputs:
        raise OptionError("column", "it needs --inputs, to name the table")
    inputs = read_inputs(options.inputs, options.column, planning.notes) if options.inputs else None
    if inputs and not inputs.texts and "sequence_length" in options.sweeps:
        raise OptionError("sequence_length", f"the {inputs.form} of --inputs have their own")
    points = _points(options)
    try:
        source = open_source(name)
    except InputError as error:
        if not (planning.lenient and name.startswith("hf:")):
            raise
        refused = Refused(ModuleWorkload.kind, str(error))
        found = _contestants(ModelSource.frameworks, options, planning)
        return [Case(name[3:], point, refused) for point in points], found, None
    found, attentions = _contestants(source.frameworks, options, planning), _attentions(options)
    if attentions and source.form != "hub":
        raise OptionError("attention", "it is for a model of transformers, as hf:NAME")
    if source.why_not_trained and "train" in options.sweeps.get("mode", ()):
        raise OptionError("mode", source.why_not_trained)
    dtypes = [point["dtype"] for point in points]
    dtypes += [dict(who.options).get("dtype") for who in found]
    narrows = not set(dtypes) <= {*WIDE, None}
    wanted = Wanted(QUANTISED in dtypes, narrows, quality.least_choices(options.min_quality))
    run = ModelRun(source, tuple(found), wanted, _saver(options, found, profiled))
    cases = [_case(run, point, inputs, profiled, options) for point in points]
    return cases, found, Path(source.path)


def _attentions(options: ModuleOptions) -> list[str]:
    return list(dict.fromkeys(options.sweeps.get("attention", ())))


def _saver(options: ModuleOptions, found: Sequence[Contestant], profiled: bool) -> Saver | None:
    if options.save is None:
        return None
    labels = [who.label for who in found if who.framework in RUNTIMES]
    if profiled or options.revision or set(options.sweeps.get("mode", ())) - {"infer"}:
        raise OptionError("save", "it is for `macro` in the mode infer, without --revision")
    if not labels:
        raise OptionError("save", f"only {' and '.join(RUNTIMES)} have a file to deploy; add one")
    saver = Saver(options.save, options.resume)
    saver.require_room(labels)
    return saver


def _points(options: ModuleOptions) -> list[dict[str, Any]]:
    """Every combination. A --param that has an option's name is that option."""
    names, sweeps = [name for name, _ in options.param], dict(with_threads(options.sweeps))
    if twice := [name for name in names if names.count(name) > 1 or name in sweeps]:
        raise OptionError("param", f"{twice[0]} comes twice; give its values in one comma list")
    sweeps.update(options.param)
    for size in (size for size in SIZES if size.name in names):
        try:
            sweeps[size.name] = [size.parse(str(value)) for value in sweeps[size.name]]
        except ValueError as error:
            raise OptionError("param", f"{size.name}: {error}") from None
    given = [Option(name, "", str, "", "") for name in names]
    return combinations([*SIZES, *given, _MODE, *MODEL_SETTINGS], sweeps)


def _case(
    run: ModelRun,
    point: dict[str, Any],
    inputs: OwnInputs | None,
    profiled: bool,
    options: ModuleOptions,
) -> Case:
    settings = {
        option.name: point[option.name]
        for option in [_MODE, *MODEL_SETTINGS]
        if option.name in point
    }
    given = {name: value for name, value in point.items() if name not in settings}
    source = run.source
    phase = settings["mode"] if settings["mode"] in PHASES else ""
    sizes: dict[str, Any] = source.completed(
        {} if phase else given, inputs.form if inputs else None
    )
    if phase:
        is_heard = inputs and inputs.form == "sounds" and source.has_encoder
        if inputs and not is_heard and (inputs.second_texts or not inputs.texts):
            other = "pairs" if inputs.texts else inputs.form
            raise OptionError("inputs", f"{phase} takes texts or sounds, and no {other}")
        sizes = source.for_generation(phase, given)
    job = ModuleJob(
        source.form,
        source.path,
        sizes.get("batch_size"),
        sizes.get("sequence_length"),
        tuple((name, str(value)) for name, value in source.assignments(sizes).items()),
        training=settings["mode"] == "train",
        seed=options.seed or 0,
        phase=phase,
        may_vary=bool(inputs) and settings["mode"] == "infer" and not profiled,
        is_saved=bool(options.save),
        has_encoder=bool(phase) and source.has_encoder,
        attention=settings.get("attention", ""),
    )
    if inputs:
        job, sizes["inputs"] = inputs.given_to(job), inputs.name
    workload = ModuleWorkload(
        run,
        job,
        setup_of(settings),
        settings["dtype"],
        settings.get("execution"),
        options.max_error,
        options.min_quality,
        profiled,
        vendor_kernels_named="vendor_kernels" in options.sweeps,
    )
    return Case(source.name, {**sizes, **settings}, workload, source.digest)


def _contestants(
    own: Sequence[str], options: ModuleOptions, planning: Planning
) -> Sequence[Contestant]:
    """Finds those that are named, or else the model's `own` frameworks and the runtimes."""
    if options.framework:
        return planning.contestants(options)
    able = [*own, *RUNTIMES]
    trains = set(options.sweeps.get("mode", ())) == {"train"}
    if gpu_only := "cpu" not in options.sweeps.get("device", ["cpu"]):
        able.remove("openvino")
    if own and (trains or options.revision or _attentions(options)):
        able = list(own)
    installed = [who.framework for who in contestants.discover()[0]]
    missing = [framework for framework in able if framework not in installed]
    if missing == able:
        return planning.contestants(dataclasses.replace(options, framework=(able[0],)))
    for absent in missing:
        for_cuda = gpu_only and absent == "onnxruntime"
        advice = HOW_TO_GET_CUDA if for_cuda else contestants.how_to_get(absent)
        planning.notes.append(f"{absent} is not installed; {advice}")
    named = tuple(framework for framework in able if framework in installed)
    return planning.contestants(dataclasses.replace(options, framework=named))
