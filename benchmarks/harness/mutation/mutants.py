"""Makes one mistake in a PyTorch model as it runs. Each mutant's file imports this."""

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

NEIGHBOURS = {
    "relu": lambda x, *_, **__: functional.relu6(x),
    "relu6": lambda x, *_, **__: functional.relu(x),
    "hardtanh": lambda x, low=-1.0, *_, min_val=None, **__: x.clamp(min=min_val or low),
    "leaky_relu": lambda x, *_, **__: functional.relu(x),
    "gelu": lambda x, **_: functional.gelu(x, approximate="tanh"),
    "silu": lambda x, **_: functional.hardswish(x),
    "mish": lambda x, **_: functional.silu(x),
    "hardswish": lambda x, **_: functional.silu(x),
    "elu": lambda x, *_, **__: functional.selu(x),
    "selu": lambda x, **_: functional.elu(x),
    "softplus": lambda x, *_, **__: functional.relu(x),
    "sigmoid": functional.hardsigmoid,
    "hardsigmoid": lambda x, **_: torch.sigmoid(x),
    "tanh": functional.hardtanh,
    "softmax": lambda x, dim=-1, **_: (e := x.exp()) / e.sum(dim, keepdim=True),
    "logsumexp": torch.amax,
    "mean": torch.sum,
    "sum": torch.mean,
    "max": torch.min,
    "min": torch.max,
    "add": torch.sub,
    "sub": torch.add,
    "max_pool2d": lambda x, size, stride=None, padding=0, **_: functional.avg_pool2d(
        x, size, stride, padding
    ),
}
ARITHMETIC = ("add", "sub", "mul", "div", "pow", "clamp", "leaky_relu", "hardtanh", "elu", "rsub")
CONSTANTS = ("eps", "momentum", "min", "max", "min_val", "max_val", "negative_slope", "alpha")
REDUCTIONS = ("softmax", "log_softmax", "sum", "mean", "cumsum", "cumprod", "logsumexp", "norm")
PLUMBING = ("contiguous", "to", "clone", "detach", "view", "reshape", "float", "copy", "get", "set")


def name_of(function):
    return getattr(function, "__name__", "").strip("_")


def is_float(value):
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def changed(value, key):
    if key == "eps":
        return 10 * value
    return 1.1 * value if value else 0.1


def mutated_call(kind, key, function, args, kwargs):
    """`key` is the position or the name of an argument, or an axis."""
    if kind == "drop":
        return args[0].clone()
    if kind == "swap":
        return NEIGHBOURS[name_of(function)](*args, **kwargs)
    if kind == "state":
        return function(args[0], args[1].clone(), args[2].clone(), *args[3:], **kwargs)
    if kind == "last row":
        result = function(*args, **kwargs)
        result.select(key, -1).zero_()
        return result
    args, kwargs = list(args), dict(kwargs)
    arguments = args if isinstance(key, int) else kwargs
    if kind == "axis":
        arguments[key] = (arguments[key] + 1) % args[0].ndim
    else:
        arguments[key] = changed(arguments[key], key)
    return function(*args, **kwargs)


def mutations_of_call(function, args, kwargs, result):
    """Yields the kind and the key of each mistake that can be made in one call."""
    name, named = name_of(function), {**dict(enumerate(args)), **kwargs}
    if name in PLUMBING or not (args and is_float(args[0]) and args[0].ndim):
        return
    if name in NEIGHBOURS:
        yield "swap", None
    if name == "batch_norm" and args[1] is not None and kwargs.get("training"):
        yield "state", None
    for key, value in named.items():
        is_constant = key in CONSTANTS or (isinstance(key, int) and name in ARITHMETIC)
        if is_constant and type(value) in (int, float):
            yield "constant", key
        if name in REDUCTIONS and key in (1, "dim") and type(value) is int:
            yield "axis", key
    if is_float(result) and result.shape == args[0].shape:
        yield "drop", None
    if is_float(result) and result.ndim > 1 and result._base is None:
        yield "last row", -2


class Recording(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.calls, self.mutations = 0, []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        for kind, key in mutations_of_call(function, args, kwargs or {}, result):
            self.mutations.append((kind, name_of(function), self.calls, key))
        self.calls += 1
        return result


class Mutating(TorchFunctionMode):
    """A mutation is its kind, a function's name, that call's number and a key.

    For the kind `weight`, it has the weight's name, and the value that stands in as its key.
    """

    def __init__(self, model, mutation):
        super().__init__()
        self.kind, name, self.number, self.key = mutation
        tensors = {**dict(model.named_parameters()), **dict(model.named_buffers())}
        self.ignored, self.calls = tensors[name] if self.kind == "weight" else None, 0

    def instead(self, value):
        is_ignored = self.ignored is not None and value is self.ignored
        return torch.full_like(value, self.key) if is_ignored else value

    def __torch_function__(self, function, types, args=(), kwargs=None):
        args = list(map(self.instead, args))
        kwargs = {name: self.instead(value) for name, value in (kwargs or {}).items()}
        self.calls += 1
        if self.calls - 1 == self.number:
            return mutated_call(self.kind, self.key, function, args, kwargs)
        return function(*args, **kwargs)


def weight_mutations(model):
    for name, tensor in model.state_dict().items():
        if is_float(tensor) and tensor.numel():
            first = tensor.flatten()[0].item()
            if (tensor == first).all() and not (model.training and "running" in name):
                yield "weight", name, None, first
            elif "bias" in name:
                yield "weight", name, None, 0.0


def mutant_of(kind_of_model, mutation):
    class Mutant(kind_of_model):
        def forward(self, *inputs):
            with Mutating(self, mutation):
                return super().forward(*inputs)

    return Mutant
