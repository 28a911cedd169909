"""A kernel's specs: from swept options, from a table, or from a built-in one."""

from collections.abc import Callable, Sequence
from pathlib import Path

from dlbench.engine.plan import case_id
from dlbench.errors import InputError, OptionError
from dlbench.specs.kernel import Spec, contradiction, find_kernel, parameters_of
from dlbench.specs.options import flag_of, suggestion
from dlbench.system.text_files import TextFile, read_file
from dlbench.workloads.kernel.case_table import TableRow, read_table, set_name
from dlbench.workloads.kernel.cases import KERNEL_SETTINGS
from dlbench.workloads.kernel.foreign_columns import require_match
from dlbench.workloads.sweeps import Sweeps, combinations, values_of, with_threads

Warn = Callable[[str], None]

_SIZES = ("shape", "input", "filters")
_FOLDERS, _MODELS = ("deepbench", "open_models"), "open-models"


def swept_specs(name: str, sweeps: Sweeps, warn: Warn) -> list[Spec]:
    """A combination that makes no sense is skipped, unless that would lose a value asked for."""
    kernel = find_kernel(name)
    valid, invalid, used = [], [], set[tuple[str, object]]()
    for fields in combinations(kernel.options, sweeps):
        spec = kernel.spec(**fields)
        if problem := _problem(name, spec):
            invalid.append((fields, problem))
        else:
            valid.append(spec)
            used.update(fields.items())
    for fields, problem in invalid:
        if not valid or any(pair not in used for pair in fields.items() if sweeps.get(pair[0])):
            raise InputError(problem)
    if invalid:
        more = f" and {len(invalid) - 1} more" if len(invalid) > 1 else ""
        warn(f"skipping {invalid[0][1]}{more}")
    return valid


def tabled_specs(
    name: str, path: Path | None, sets: Sequence[str], sweeps: Sweeps, warn: Warn
) -> list[Spec]:
    """Options that the table has no column for sweep over all of its rows."""
    if path is None:
        return _built_in_specs(name, sets or ["all"], sweeps, warn)
    kernel = find_kernel(name)
    if (file := read_file(path, "CSV")).doubt:
        warn(file.doubt)
    with file.doubted():
        rows = read_table(file, name, warn)
    rows = _in_sets(rows, list(map(set_name, sets)), file, warn)
    rest = [option for option in kernel.options if option.name not in rows[0].fields]
    # Those may be the sizes, under names that are not known.
    numbers_unread = any(cell[0].isdigit() for cell in rows[0].unread.values())
    for option in kernel.options:
        if option not in rest and sweeps.get(option.name):
            raise OptionError(option.name, f"{path.name} sets it already")
        needed = option.essential or (numbers_unread and option.name in _SIZES)
        if option in rest and needed and not sweeps.get(option.name):
            flag = flag_of(option.name)
            raise InputError(f"{path}: no column gives {option.name}; add one, or {flag}")
    implied = {key: [value] for key, value in rows[0].implied.items() if not sweeps.get(key)}
    others, specs = combinations(rest, {**sweeps, **implied}, len(rows)), []
    parsers = {option.name: option.parse for option in [*kernel.options, *KERNEL_SETTINGS]}
    settings = {option.name: values_of(option, with_threads(sweeps)) for option in KERNEL_SETTINGS}
    for row in rows:
        for fields in others:
            specs.append(kernel.spec(**row.fields, **fields))
            if problem := _problem(name, specs[-1]):
                raise InputError(f"{row.place}: {problem}")
            try:
                require_match(name, specs[-1], row.unread, parsers, settings)
            except ValueError as error:
                raise InputError(f"{row.place}: {error}") from None
    return specs


def _built_in_specs(name: str, sets: Sequence[str], sweeps: Sweeps, warn: Warn) -> list[Spec]:
    """Reads the built-in sets. `all` is all of DeepBench's, where that has the kernel."""
    deepbench, models = (Path(__file__).parent / folder / f"{name}.csv" for folder in _FOLDERS)
    wanted = {models: [item for item in sets if item.startswith(_MODELS) or not deepbench.exists()]}
    wanted[deepbench] = [item for item in sets if item not in wanted[models]]
    if wanted[models] and not models.exists():
        raise OptionError("set", f"no such set has {name} cases; name a file with --cases")
    return [
        spec
        for path, names in wanted.items()
        if names
        for spec in tabled_specs(name, path, ["all"] if _MODELS in names else names, sweeps, warn)
    ]


def _in_sets(
    rows: list[TableRow], sets: Sequence[str], file: TextFile, warn: Warn
) -> list[TableRow]:
    if not sets or "all" in sets:
        return rows
    known = list(dict.fromkeys(row.set for row in rows if row.set))
    for name in sets:
        if name not in known:
            doubt = None if name.isascii() else file.doubt
            advice = doubt or suggestion(name, [*known, "all"])
            raise OptionError("set", f"{file.path.name} has no {name!r}; {advice}")
    alike = [item for item in known if item not in sets and any(name in item for name in sets)]
    if alike:
        warn(f"{file.path}: --set leaves out the rows of {', '.join(map(repr, alike[:5]))}")
    return [row for row in rows if row.set in sets]


def _problem(name: str, spec: Spec) -> str | None:
    cause = contradiction(spec)
    return cause and f"{case_id(name, parameters_of(spec))}: {cause}"
