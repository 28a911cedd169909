"""Columns as other tools name them. One that changes the work is read, or must match what runs.

Patterns match a column's name in lower case, without its underscores.
"""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dlbench.specs.cells import flag, plain_number
from dlbench.specs.options import flag_of

_BATCH = "batch|batch(es|size|count)|n(um)?batch(es)?|minibatch|bs|mb"
_WINDOWED = {"pad": "padding|pads", "stride": "strides", "layout": "dataformat"}
_OTHER_NAMES = {
    "gemm": {
        "transpose_a": "(trans|transpose|transposed|op|t)a|a(t|trans|transposed?)",
        "transpose_b": "(trans|transpose|transposed|op|t)b|b(t|trans|transposed?)",
        "batch": _BATCH,
    },
    "attention": {
        "batch": f"{_BATCH}|b|z",
        "heads": "(n|num)(attention|q)?heads?|(q|query)heads|h|hq",
        "kv_heads": "(n|num)?(kv|keyvalue)heads?|n?heads(k|kv)|hkv|hk",
        "head_size": "headdim|dhead|d",
        "queries": "seq(uence)?len(gth)?q?|q(uery)?len(gth)?|nctx|sq",
        "keys": "seq(uence)?len(gth)?(k|kv)|(k|kv|key)len(gth)?|nctxkv|s(k|kv)",
        "causal": "iscausal",
    },
    "conv": {
        **_WINDOWED,
        "batch": f"{_BATCH}|n",
        "channels": "in(put)?channels|cin|c",
        "height": "h|inh",
        "width": "w|inw",
        "filters": "out(put)?channels|cout|k",
        "filter_h": "kernelh|kh|r",
        "filter_w": "kernelw|kw|s",
        "pad_h": "paddingh|hpad|ph",
        "pad_w": "paddingw|wpad|pw",
        "stride_h": "hstride|sh|u",
        "stride_w": "wstride|sw|v",
        "dilation_h": "dilh|dh",
        "dilation_w": "dilw|dw",
        "dilation": "dilations|dilationrate|dilate|dil",
        "groups": "g|group|groupcount|n(um)?groups",
    },
    "pool": {**_WINDOWED, "window": "(kernel|pool|window|k)size"},
    "rnn": {
        "batch": _BATCH,
        "hidden": "hiddensize|units",
        "steps": "timesteps|seq(uence)?len(gth)?",
        "features": "input|in(put)?(size|dim|features)",
    },
}


def _rows_or_columns(spec: Any, operand: str) -> int:
    """The leading dimension of a GEMM's operand that has no padding."""
    m, n, k = spec.shape
    sides = {"a": (m, k), "b": (k, n)}.get(operand, (m, n))
    transposed = spec.transpose in (operand, "ab") and operand in "ab"
    return int(sides[(spec.order == "row") != transposed])


def _dense_stride(spec: Any, operand: str) -> int | None:
    """Gives the stride between a batch's matrices, or None for a single product."""
    m, n, k = spec.shape
    return {"a": m * k, "b": k * n}.get(operand, m * n) if spec.batch else None


def _batch(spec: Any) -> int:
    return int(next(iter(spec.inputs().values())).shape[0])


# The one value that a kernel runs, or how that follows from the case.
_Fixed = Mapping[str, int | str | Callable[[Any], int | None]]
_FUSED: _Fixed = {"alpha": 1, "beta": 0, "(use|has)?bias(vector)?|epilogue|activation(type)?": 0}
_FIXED: dict[str, _Fixed] = {
    "gemm": {
        **_FUSED,
        "b|groups|groupcount": 1,
        "(batch)?stridea": lambda spec: _dense_stride(spec, "a"),
        "(batch)?strideb": lambda spec: _dense_stride(spec, "b"),
        "(batch)?stride[cd]": lambda spec: _dense_stride(spec, "c"),
        "groupedgemm|sparsity": 0,
        "lda": lambda spec: _rows_or_columns(spec, "a"),
        "ldb": lambda spec: _rows_or_columns(spec, "b"),
        "ld[cd]": lambda spec: _rows_or_columns(spec, "c"),
    },
    "conv": {
        **_FUSED,
        "d|(in|filter|kernel|stride|dilation)?depth|(in|filter|kernel|k|stride|dilation)d": 1,
        "depthmultiplier": 1,
        "padd|transposed?|deconv|outputpadding": 0,
        "pad(ding)?top": lambda spec: spec.sides[0][0],
        "pad(ding)?bottom": lambda spec: spec.sides[0][1],
        "pad(ding)?left": lambda spec: spec.sides[1][0],
        "pad(ding)?right": lambda spec: spec.sides[1][1],
        "pad(ding)?mode": "zeros",
        "depthwise": lambda spec: spec.groups > 1 and spec.groups == spec.input[1],
    },
    "pool": {
        "dilation[hw]?": 1,
        "ceil(mode)?": 0,
        "kernel|filter(size)?": lambda spec: spec.window,
        "(kernel|window|k)h": lambda spec: spec.window[0],
        "(kernel|window|k)w": lambda spec: spec.window[1],
    },
    "rnn": {
        "(n|num)?(layers|directions)": 1,
        "bidir(ectional)?|dropout|proj(ection)?(size)?": 0,
        "nonlinearity|activation": "tanh",
        "direction": "unidirectional",
    },
    "batchnorm": {"affine": 1, "(is)?train(ing)?": lambda spec: spec.mode == "train"},
    "attention": {"dropoutp?|softcap|alibi|(sliding)?window(size)?|(has|use)?(bias|mask)": 0},
    "norm": {"(elementwise)?affine": 1},
    "activation": {"inplace": 0},
    "add": {"alpha": 1, "inplace|broadcast": 0},
    "loss": {"labelsmoothing": 0, "reduction": "sum"},
    "embedding": {"sparse|maxnorm": 0, _BATCH: 1},
    "sgd": {"nesterov|weightdecay|dampening": 0},
}

# These are told by their cells, since `device` may say `cuda:0`, or whose results follow.
_DTYPE = "(d|data|[abcdxy]|in|out|input|output|weight)type|type[abcd]|dtype[abcd]|prec(ision)?"
_CHOICE = (
    "[abcd]|(cell|rnn|pool|op|gemm)?(type|mode|kind)|op(eration)?|func(tion)?|routine|act(ivation)?"
    "|pool(ing)?|dir(ection)?|phase|(storage)?order|major|(in|out|fil|[abc])?layout[abc]?"
    "|(data|memory)?format|trans(ab)?"
)
_SIZE = "[a-hj-z]|(n|num)?heads|splitk(slices)?|seq(uence)?len(gth)?"  # `i` numbers the rows.
_LACKING = "lacking"  # Stands for any value that dlbench cannot run.
_WORDS = {
    "dtype": {
        "float16": "h|half|f16r?|r16f|hgemm",
        "bfloat16": "bf16r?|r16bf",
        "float32": "s|single|float|f32r?|r32f|sgemm",
        "float64": "d|double|f64r?|r64f|dgemm",
        _LACKING: "u?int(4|8|32)|[ius](8|32)r?|(fp?|float|bf)8.*|complex.*|f(32|64)c|[cz](gemm)?",
    },
    "pass": {"forward": "fwd[di]?|fprop", "backward": "bwd.*|bprop|dgrad", "weights": "wgrad|wrw"},
    "order": {"row": "r|rowmajor", "column": "c|col|col(umn)?major"},
    "transpose": {"none": "nn", "a": "tn", "b": "nt", "ab": "tt"},
    "function": {
        "average": "avg|mean",
        "silu": "swish",
        "gelu-tanh": "gelu(new|(pytorch)?tanh)",
        "layer": "layernorm",
        "rms": "rmsnorm",
        _LACKING: "elu|leakyrelu",
    },
    "causal": {"on": "true|yes|1", "off": "false|no|0"},
    "layout": {"nhwc": "channelslast", "nchw": "channelsfirst"},
}
# Real numbers are their own conjugates.
_TRANSPOSES = {"true": "t|c|(conj)?trans(pose)?", "false": "n|notrans|none"}
_PREFIX = "^(torch|np|tf)[.]|^(cblas|cublas|rocblas|hipblas|cuda|hip)_?(op(eration)?_)?"


@functools.lru_cache(maxsize=4096)
def _word(cell: str) -> str:
    return re.sub(r"[\s_-]", "", re.sub(_PREFIX, "", cell.lower()))


def own_name(kernel: str, name: str) -> str:
    """dlbench's name for a column, if it has one."""
    return _meaning(_OTHER_NAMES.get(kernel, {}), name) or name


def _meaning(words: Mapping[str, str], cell: str) -> str | None:
    return next((value for value, other in words.items() if re.fullmatch(other, _word(cell))), None)


def own_value(column: str, cell: str) -> str:
    """dlbench's spelling of a cell of one of its own columns."""
    words = _TRANSPOSES if column in ("transpose_a", "transpose_b") else _WORDS.get(column, {})
    return cell if (found := _meaning(words, cell)) in (None, _LACKING) else str(found)


@functools.lru_cache(maxsize=4096)
def _fixed(kernel: str, name: str) -> int | str | Callable[[Any], int | None] | None:
    fixed = _FIXED.get(kernel, {})
    if kernel in ("activation", "add", "batchnorm", "bias", "loss", "norm", "pool", "softmax"):
        fixed = {**fixed, _BATCH: _batch}
    return next((value for names, value in fixed.items() if re.fullmatch(names, _word(name))), None)


def is_checked(kernel: str, name: str) -> bool:
    """Whether a column is known to describe the work, whatever its cells say."""
    return _fixed(kernel, name) is not None or bool(re.fullmatch(_DTYPE, _word(name)))


def _is(cell: str, value: int | str) -> bool:
    if isinstance(value, str):
        return _word(cell) == value
    if _word(cell) in ("none", "off", "default", "linear", "identity"):
        return value == 0
    try:
        return float(plain_number(cell).replace(",", ".")) == value
    except ValueError:
        try:
            return flag(cell) == value
        except ValueError:
            return False


def _asked(name: str, cell: str, choices: Mapping[str, Callable[[str], Any]]) -> dict[str, Any]:
    """The values of options that a cell names."""
    asked = {}
    if re.fullmatch(_DTYPE, _word(name)) or name in choices:
        options = [name if name in choices else "dtype"]
    elif re.fullmatch(_CHOICE, _word(name)) and len(cell) > 1:
        options = [*_WORDS, "cell", "mode"]
    else:
        return {}
    for option in filter(choices.__contains__, options):
        # CUTLASS writes an operand as `f16:column`.
        for part in [cell] if option == "device" else cell.split(":"):
            typed = _word(part) if option == "dtype" else part
            value = _meaning(_WORDS.get(option, {}), part) or typed
            try:
                asked[option] = choices[option](value)
            except ValueError:
                if value == _LACKING:
                    asked[option] = None
    return asked


def require_match(
    kernel: str,
    spec: Any,
    cells: Mapping[str, str],
    parsers: Mapping[str, Callable[[str], Any]],
    settings: Mapping[str, Sequence[Any]],
) -> None:
    """Raises ValueError if a cell that is not read asks for other work than will run.

    `parsers` are those of the kernel's options and of the settings, whose values are `settings`.
    """
    runs: dict[str, Sequence[Any]] = {**settings, **{k: [v] for k, v in spec._asdict().items()}}
    for name, cell in cells.items():
        asked = _asked(name, cell, parsers)
        for option, value in asked.items():
            if value is None:
                raise ValueError(f"{name} is {cell}, which {kernel} cannot run; remove the row")
            if set(runs[option]) != {value}:
                would = ", ".join(map(str, runs[option])) or "its default"
                advice = f"run such rows with {flag_of(option)} {value}, or remove the column"
                raise ValueError(f"{name} is {cell}, and {option} would be {would}; {advice}")
        if not asked and (fixed := _fixed(kernel, name)) is not None:
            only = fixed(spec) if callable(fixed) else fixed
            if only is not None and not _is(cell, only):
                raise ValueError(
                    f"{name} is {cell}, and {kernel} runs this case only with {name} {only}; "
                    "to time that instead, remove the column"
                )
        elif not asked and re.fullmatch(_SIZE, _word(name)) and cell.isdigit():
            raise ValueError(
                f"{name} is {cell}, which looks like a size, and {kernel} reads no such column; "
                "name it after an option, or remove it"
            )
