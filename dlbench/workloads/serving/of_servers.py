"""`dlbench serving [LABEL=]URL…`."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from dlbench.engine.contestants import Contestant
from dlbench.engine.plan import Case, PlannedGroup
from dlbench.errors import InputError, OptionError
from dlbench.options import many, one, repeated
from dlbench.specs.options import Option, Value, integer, positive
from dlbench.specs.serving import SERVER, Bound
from dlbench.workloads.benchmark import Benchmark, Planning
from dlbench.workloads.measuring_options import MeasuringOptions
from dlbench.workloads.module.own_inputs import OwnInputs, read_inputs
from dlbench.workloads.module.quality import LEAST_SHARE
from dlbench.workloads.module.sources import open_source
from dlbench.workloads.module.sources.source import USUAL_LENGTH
from dlbench.workloads.serving.client import KEY, is_loopback
from dlbench.workloads.serving.planning import (
    LOADS,
    USUAL_BUDGET_S,
    demands,
    limit_option,
    plan_load,
)
from dlbench.workloads.serving.prompts import Prompts
from dlbench.workloads.serving.scoring import Scorer
from dlbench.workloads.serving.server import ServerWorkload
from dlbench.workloads.sweeps import require_few, values_of

NAMES: dict[str, str] = {}
_LENGTH = Option(
    "sequence_length",
    "N",
    integer(1, 1 << 20),
    "",
    f"a prompt's tokens, roughly (default: {USUAL_LENGTH}, or those of --inputs)",
)
_NEW_TOKENS = Option("new_tokens", "N", integer(1, 1 << 16), "32", "in each reply")
_ENDPOINT = re.compile(r"(/chat)?/completions/?$|/models/?$|/+$")


@dataclass(frozen=True, kw_only=True)
class ServerOptions(MeasuringOptions):
    usual_budget_s = USUAL_BUDGET_S

    url: tuple[str, ...] = repeated(str, "[LABEL=]URL", "another server; the first is the baseline")
    limit: tuple[Bound, ...] = limit_option()
    model: str | None = one(str, "NAME", "(default: the one that each server lists)", "cases")
    inputs: Path | None = one(Path, "FILE", "prompts: a CSV, TSV, JSON Lines or text file", "cases")
    column: tuple[str, ...] = many(str, "NAME", "the table's text", "cases")
    reference: str | None = one(str, "hf:NAME", "the model that scores the servers' texts")
    min_quality: float | None = one(
        positive(1), "X", f"the least share of tokens that it agrees on (default: {LEAST_SHARE})"
    )
    # A server has no framework, revision or process that dlbench could choose.
    framework: tuple[str, ...] = ()
    revision: tuple[str, ...] = ()
    build: str | None = None
    results: str | None = None
    start: str | None = None


def find(name: str) -> Benchmark[ServerOptions] | None:
    if "://" not in name:
        return None
    swept = {"load": LOADS, "cases": [_LENGTH, _NEW_TOKENS]}
    about = "Put OpenAI-compatible servers under the same load, and score their texts."
    return Benchmark(("serving", name), about, swept, ServerOptions, functools.partial(_plan, name))


def _parse(text: str) -> tuple[str, str]:
    """Gives the label, which may be empty, and the API's base."""
    head, _, rest = text.strip().partition("://")
    label, _, scheme = head.rpartition("=")
    url = f"{scheme.strip().lower()}://{rest}"
    if "@" in rest or "?" in rest:  # No message shows such a URL.
        raise InputError(f"a URL may have no user, password or query; a key goes into {KEY}")
    try:
        parts = urlsplit(url)
        is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_sound = False
    if not (is_sound and text.isprintable()) or re.search(r"[\s#,\\]", url):
        raise InputError(f"{text!r} is not a URL such as [LABEL=]http://127.0.0.1:8080/v1")
    return label.strip(), _ENDPOINT.sub("", url)


def _servers(texts: Sequence[str]) -> list[Contestant]:
    parsed = list(map(_parse, texts))
    hosts = Counter(urlsplit(url).netloc for _, url in parsed)
    found = [
        Contestant(label or (host if hosts[host] == 1 else url), SERVER, url, python="")
        for label, url in parsed
        for host in [urlsplit(url).netloc]
    ]
    label, count = Counter(who.label for who in found).most_common(1)[0]
    if count > 1:
        raise InputError(f"{label!r} comes twice; label each, as in a=URL b=URL")
    return found


def _neighbours(servers: Sequence[Contestant]) -> frozenset[str]:
    """Finds those that share an address, and so would find each other's prompts in its cache."""

    def address(url: str) -> tuple[str | None, int | None]:
        return None if is_loopback(url) else urlsplit(url).hostname, urlsplit(url).port

    counts = Counter(address(who.where or "") for who in servers)
    return frozenset(who.label for who in servers if counts[address(who.where or "")] > 1)


def _texts(options: ServerOptions, planning: Planning) -> OwnInputs | None:
    if not options.inputs:
        if options.column:
            raise OptionError("column", "it needs --inputs, to name the table")
        return None
    inputs = read_inputs(options.inputs, options.column, planning.notes)
    if not inputs.texts or inputs.second_texts:
        raise OptionError("inputs", "a server takes one text in each request")
    return inputs


def _scorer(options: ServerOptions, new_tokens: int) -> Scorer | None:
    if options.reference is None:
        if options.min_quality:
            raise OptionError("min_quality", "it needs --reference, to score the texts")
        return None
    if not options.reference.startswith("hf:"):
        raise OptionError("reference", "name a language model or its folder, as hf:NAME")
    source = open_source(options.reference)
    try:
        source.for_generation("prefill", {})
    except OptionError:
        raise OptionError("reference", f"{source.name} is no causal language model") from None
    return Scorer(source, options.min_quality, new_tokens)


def _plan(first: str, options: ServerOptions, planning: Planning) -> list[PlannedGroup]:
    servers, inputs = _servers([first, *options.url]), _texts(options, planning)
    lengths = values_of(_LENGTH, options.sweeps) or [None if inputs else USUAL_LENGTH]
    loads, counts = demands(options.sweeps, options.limit), values_of(_NEW_TOKENS, options.sweeps)
    if 1 in counts and any(bound.measure == "tpot" for bound in options.limit):
        raise OptionError("limit", "tpot needs --new-tokens of two or more")
    require_few(len(lengths) * len(loads) * len(counts))
    scorer, cases = _scorer(options, min(counts)), []
    for length, new_tokens, (load, demand) in itertools.product(lengths, counts, loads):
        parameters: dict[str, Value] = {**load, **({"sequence_length": length} if length else {})}
        parameters |= {"new_tokens": new_tokens, **({"inputs": inputs.name} if inputs else {})}
        workload = ServerWorkload(
            demand=demand,
            prompts=Prompts(length, inputs.texts if inputs else ()),
            model=options.model,
            new_tokens=new_tokens,
            scorer=scorer,
            neighbours=_neighbours(servers),
        )
        cases.append(Case(options.model or "serving", parameters, workload))
    return plan_load(cases, servers, options, planning)
