"""Caffe's routes. Each adds its layers to a plan."""

from typing import List

from dlbench.errors import Unsupported
from dlbench.frameworks.backend import Arrays, Route
from dlbench.frameworks.caffe.plan import SUM_WEIGHT, Plan, swap_gates
from dlbench.frameworks.layouts import rearrange, reshaped
from dlbench.specs.kernels.batchnorm import PER_CHANNEL, BatchNorm
from dlbench.specs.kernels.conv import Conv
from dlbench.specs.kernels.gemm import Gemm
from dlbench.specs.kernels.rnn import WEIGHTS, Rnn
from dlbench.specs.settings import KernelJob, WorkerSetup


def gemm(spec: Gemm, job: KernelJob, setup: WorkerSetup) -> Route:
    if spec.transpose_a:
        raise Unsupported("Caffe cannot transpose InnerProduct's input")

    def forward(plan: Plan, a: str) -> str:
        return plan.dense(a, spec.sizes[1], ["b"], transpose=not spec.transpose_b)

    return Route("InnerProduct", forward, execution="graph")


def conv(spec: Conv, job: KernelJob, setup: WorkerSetup) -> Route:
    if spec.layout != "nchw":
        raise Unsupported("Caffe has NCHW only, and no layer that transposes")
    options = {name: list(getattr(spec, name)) for name in ("stride", "pad", "dilation")}

    def forward(plan: Plan, x: str) -> str:
        return plan.conv(x, ["w"], spec.weight_shape, group=spec.groups, **options)

    return Route("Convolution", forward, execution="graph")


def batchnorm(spec: BatchNorm, job: KernelJob, setup: WorkerSetup) -> Route:
    to_sums = rearrange(dict.fromkeys(PER_CHANNEL[2:], lambda array: array * SUM_WEIGHT))
    from_sums = rearrange(dict.fromkeys(PER_CHANNEL[2:], lambda array: array / SUM_WEIGHT))
    return Route(
        "BatchNorm and Scale on a view",
        # In place, the backward pass would overwrite dy.
        lambda plan, x: plan.batchnorm(x, PER_CHANNEL, spec.training, in_place=not job.backward),
        lambda arrays: to_sums(reshaped(spec.folded)(arrays)),
        lambda arrays: from_sums(reshaped(spec.shape)(arrays)),
        "graph",
    )


def _lstm(spec: Rnn) -> Route:
    swap = rearrange(dict.fromkeys(WEIGHTS, swap_gates))

    def pack(arrays: Arrays) -> Arrays:
        others = {name: array for name, array in arrays.items() if name != "b_hh"}
        return swap({**others, "b_ih": arrays["b_ih"] + arrays["b_hh"]})

    return Route(
        "LSTM, with the two biases as one",
        lambda plan, x: plan.lstm(x, spec.output_shape(), ["w_ih", "b_ih", "w_hh"]),
        pack,
        lambda arrays: swap({**arrays, "db_hh": arrays["db_ih"]} if "db_ih" in arrays else arrays),
        "graph",
    )


def _cell(plan: Plan, cell: str, from_input: str, from_state: str, state: str) -> str:
    def add(*terms: str) -> str:
        return plan.add("Eltwise", terms)

    def times(*factors: str) -> str:
        return plan.add("Eltwise", factors, eltwise_param={"operation": "PROD"})

    if cell == "vanilla":
        return plan.add("TanH", [add(from_input, from_state)])
    a, b = plan.slices(from_input, 2, 3), plan.slices(from_state, 2, 3)
    reset, update = (plan.add("Sigmoid", [add(a[gate], b[gate])]) for gate in (0, 1))
    new = plan.add("TanH", [add(a[2], times(reset, b[2]))])
    return add(
        new, times(update, plan.add("Eltwise", [state, new], eltwise_param={"coeff": [1, -1]}))
    )


def rnn(spec: Rnn, job: KernelJob, setup: WorkerSetup) -> Route:
    if spec.cell == "lstm":
        return _lstm(spec)

    # Caffe has no GRU, and its RNN layer adds a product and a tanh to each output.
    def forward(plan: Plan, x: str) -> str:
        width, states = spec.gates * spec.hidden, [plan.zeros((1, spec.batch_size, spec.hidden))]
        steps: List[str] = plan.slices(plan.dense(x, width, ["w_ih", "b_ih"]), 0, spec.steps)
        for from_input in steps:
            from_state = plan.dense(states[-1], width, ["w_hh", "b_hh"])
            states.append(_cell(plan, spec.cell, from_input, from_state, states[-1]))
        return plan.add("Concat", states[1:], concat_param={"axis": 0})

    return Route("layers unrolled over the steps", forward, execution="graph")
