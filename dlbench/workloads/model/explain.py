"""`dlbench explain MODEL`: a step's kernels join its group, so that all meet the same machine."""

import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from dlbench.engine.contestants import how_to_get
from dlbench.engine.plan import Case, PlannedGroup, PlannedRow, case_id
from dlbench.errors import InputError
from dlbench.frameworks.catalogue import find_framework
from dlbench.frameworks.layouts import prefers_nchw
from dlbench.results.records import ENTRY, Entry, Metric
from dlbench.specs.kernel import contradiction, find_kernel
from dlbench.specs.kernels.activation import Activation
from dlbench.workloads.benchmark import Benchmark, Planning
from dlbench.workloads.kernel.cases import kernel_cases
from dlbench.workloads.measuring_options import SETTINGS, MeasuringOptions
from dlbench.workloads.model.built_in import MODELS
from dlbench.workloads.model.cases import MODEL_OPTIONS, choose_model, is_model, model_cases
from dlbench.workloads.model.step_kernels import KernelCall, kernels_of
from dlbench.workloads.model.workload import ModelWorkload

NAMES = {name: model.summary for name, model in MODELS.items()}
KERNEL_BUDGET_SHARE = 0.1


@dataclass(frozen=True, kw_only=True)
class ExplainOptions(MeasuringOptions):
    usual_budget_s, usual_frameworks = 3.0, "PyTorch, TensorFlow, MXNet and JAX, if found"


def find(name: str) -> Benchmark[ExplainOptions] | None:
    if not is_model(name):
        return None
    about = (
        "Time one step and each of its kernels, interleaved. A kernel gets a tenth of the budget."
    )
    swept = {
        "cases": [option for option in MODEL_OPTIONS if option.name != "lr"],
        "settings": SETTINGS,
    }
    return Benchmark(
        ("explain", name), about, swept, ExplainOptions, functools.partial(_plan, name)
    )


def _plan(name: str, options: ExplainOptions, planning: Planning) -> list[PlannedGroup]:
    cases, found = model_cases(choose_model(name), options.sweeps), planning.contestants(options)
    able = [item for item in found if find_framework(item.framework).habits]
    if not (able or planning.lenient):
        raise InputError(
            "only the steps of torch, tensorflow, mxnet and jax can be explained; "
            + ("name one in --framework" if options.framework else how_to_get("torch"))
        )
    if others := [item.label for item in found if options.framework and item not in able]:
        planning.notes.append(f"only the step is timed in {', '.join(others)}, and no kernels")
    groups = planning.groups(cases, options.explaining(cases), found if options.framework else able)
    return list(map(with_kernels, groups))


def with_kernels(group: PlannedGroup) -> PlannedGroup:
    """A kernel's baseline is the same layer's kernel in the baseline's step."""
    found = [(step, *part) for step in group.rows for part in _cases(step, group.limits.metric)]
    places = {
        (step.entry.name, case.benchmark, layer): place
        for place, (step, case, layers) in enumerate(found, len(group.rows))
        for layer in layers
        if layer != ENTRY
    }
    rows = list(group.rows)
    for step, case, layers in found:
        rival = (group.rows[step.entry.baseline].entry.name, case.benchmark, layers[0])
        entry: Entry = replace(
            step.entry,
            benchmark=case.benchmark,
            case=case_id(case.benchmark, case.parameters),
            parameters=case.parameters,
            baseline=places.get(rival, len(rows)),
            layers=layers,
            options={},  # The kernel's own parameters have them.
        )
        rows.append(PlannedRow(entry, case.workload, step.contestant, KERNEL_BUDGET_SHARE))
    return dataclasses.replace(group, rows=rows)


def _cases(step: PlannedRow, metric: Metric) -> Iterator[tuple[Case, list[str]]]:
    """Plans a step's kernels just as `dlbench micro` would."""
    model, habits = step.workload, find_framework(step.contestant.framework).habits
    if habits is None or not isinstance(model, ModelWorkload):
        return
    network, task, setup = model.network, model.task, model.setup
    execution = task.execution or habits.execution(network, task, setup)
    nchw = habits.nchw_if_preferred and prefers_nchw(task.dtype, setup)
    found = kernels_of(network, task, "nchw" if nchw else habits.layout).items()
    calls = [item for item in found if not (habits.fused_bias and item[0].kernel == "bias")]
    # An eager step pays for entering each forward call, but enters autograd only once.
    passes = (["forward"] if execution != "eager" else []) + (["backward"] if task.training else [])
    if metric == "wall":
        empty = Activation((1, 1), "relu")
        calls += [(KernelCall("activation", empty, name), [ENTRY]) for name in passes]
    if any(contradiction(call.spec) for call, _ in calls):
        return  # As with BatchNorm over one value. The step's own row says so.
    for call, layers in calls:
        widened = task.dtype == "bfloat16" and find_kernel(call.kernel).wide_only
        is_update = find_kernel(call.kernel).in_place
        settings = {
            "context": "model",
            "pass": call.pass_name,
            "dtype": task.storage if widened else task.dtype,
            "device": setup.device,
            "threads": setup.threads,
            "execution": "eager" if is_update and habits.eager_update else execution,
        }
        if model.vendor_kernels_named:
            settings["vendor_kernels"] = step.entry.parameters["vendor_kernels"]
        [case] = kernel_cases(call.kernel, [call.spec], {k: [v] for k, v in settings.items()})
        yield case, layers
