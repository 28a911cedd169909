"""The note beside a saved model: what it is, the lines that load it, and what was timed."""

from collections.abc import Sequence

from dlbench.frameworks._onnx.outline import Port
from dlbench.frameworks.runner import Loading
from dlbench.report import numbers
from dlbench.report.cases import facts_of, phrase_of, printable
from dlbench.results.rows import Row


def _ports(ports: Sequence[Port]) -> str:
    shapes = (" × ".join(str(size) or "?" for size in port.shape) or "scalar" for port in ports)
    pairs = zip(ports, shapes, strict=True)
    return ", ".join(f"`{port.name}` ({port.dtype}, {shape})" for port, shape in pairs)


def note_on(
    row: Row, inputs: Sequence[Port], outputs: Sequence[Port], loading: Loading, preparing: str
) -> str:
    assert row.runtime is not None
    is_free = any(isinstance(size, str) for port in inputs for size in port.shape)
    shapes = "Its shapes are fixed: it takes no other sizes than these."
    if is_free:
        shapes = "The sizes that have names are free. A few others were checked, and not all."
        if loading.fixes_shapes:
            shapes += (
                " It was timed with sizes fixed, by the lines marked below. Without those lines it "
                "takes other sizes, and may be slower."
            )
    use = "\n\n`run(prepare([...]))` gives the outputs by name." if preparing else ""
    code = "\n\n\n".join(filter(None, [loading.code, preparing]))
    return (
        f"# {printable(row.entry.benchmark)} in {printable(row.entry.label)}\n\n"
        f"This is the file that dlbench timed and checked, in {row.entry.framework} "
        f"{row.runtime.version}. {shapes}\n\n"
        f"- Inputs: {_ports(inputs)}\n- Outputs: {_ports(outputs)}\n\n"
        f"## Loading it\n\nRun these lines in this folder.\n\n```python\n{code}\n```{use}\n\n"
        "## What was timed\n\nThe lines above have the settings of the first case.\n\n"
    )


def timed_line(row: Row) -> str:
    assert row.runtime is not None
    assert row.timing is not None
    facts, time_s = row.runtime.module, row.timing.time_s
    parts = [numbers.with_uncertainty(numbers.duration(time_s.value, 3), time_s)]
    parts += [] if row.error is None else [f"error {row.error:.2g}"]
    if facts and facts.quality is not None:
        parts.append(f"quality {numbers.quality(facts.quality)} ({facts.quality_measure})")
    if row.mark:
        parts.append(
            f"**{row.mark}, so not recommended**"
            + (f": {facts.doubt}" if facts and facts.doubt and not row.is_inexact else "")
        )
    settings = {**facts_of(row), "dtype": row.runtime.dtype or ""}
    return f"- With {phrase_of(settings)}: {', '.join(parts)}\n"
