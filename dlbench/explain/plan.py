"""Sets each step's kernels in the step's own group, so that all of them meet the same machine."""

from collections.abc import Iterator

from msgspec.structs import replace

from dlbench.engine.model_team import ModelWorkload
from dlbench.engine.plan import Case, PlannedGroup, PlannedRow, case_id
from dlbench.explain.needs import Need, kernels_of
from dlbench.frameworks.catalogue import find_framework
from dlbench.micro.cases import kernel_cases
from dlbench.results.records import ENTRY, Entry
from dlbench.specs.kernel import find_kernel
from dlbench.specs.kernels.activation import Activation

KERNEL_BUDGET_SHARE = 0.1


def with_kernels(group: PlannedGroup) -> PlannedGroup:
    """A kernel's baseline is the same layer's kernel in the baseline's step."""
    found = [(step, *part) for step in group.rows for part in _cases(step)]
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
        )
        rows.append(PlannedRow(entry, case.workload, step.contestant, KERNEL_BUDGET_SHARE))
    return PlannedGroup(group.id, rows)


def _cases(step: PlannedRow) -> Iterator[tuple[Case, list[str]]]:
    """Just as `dlbench micro` would plan them."""
    model, habits = step.workload, find_framework(step.contestant.framework).habits
    assert isinstance(model, ModelWorkload)
    if habits is None:
        return
    network, task, setup = model.network, model.task, model.setup
    execution = task.execution or habits.execution(network, task, setup)
    found = kernels_of(network, task, habits.layout).items()
    needs = [item for item in found if not (habits.fused_bias and item[0].kernel == "bias")]
    # An eager step pays for entering each forward call, but enters autograd only once.
    passes = ["forward"] * (execution != "eager") + ["backward"] * task.training
    needs += [(Need("activation", Activation((1, 1), "relu"), name), [ENTRY]) for name in passes]
    try:
        for need, _ in needs:
            need.spec.check()
    except ValueError:  # As with BatchNorm over one value. The step's own row says so.
        return
    for need, layers in needs:
        widened = task.dtype == "bfloat16" and find_kernel(need.kernel).wide_only
        settings = {
            "context": "model",
            "pass": need.pass_name,
            "dtype": task.storage if widened else task.dtype,
            "device": setup.device,
            "threads": setup.threads,
            "execution": "eager" if need.kernel == "sgd" and habits.eager_update else execution,
        }
        if model.vendor_kernels_named:
            settings["vendor_kernels"] = step.entry.parameters["vendor_kernels"]
        [case] = kernel_cases(need.kernel, [need.spec], {k: [v] for k, v in settings.items()})
        yield case, layers
