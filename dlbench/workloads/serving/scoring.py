"""Holds a server's texts to a reference model, after its last turn."""

import dataclasses
import random
from dataclasses import dataclass

from msgspec.structs import replace

from dlbench.checking.quality import TOP1
from dlbench.engine.failure import Failure
from dlbench.engine.preparation import Preparation
from dlbench.engine.workers.key import WorkerKey
from dlbench.errors import InputError
from dlbench.results.records import ModuleFacts
from dlbench.specs.settings import WorkerSetup
from dlbench.system.limits import default_threads, free_memory_bytes
from dlbench.worker.operations.scoring import Score
from dlbench.workloads.module.quality import LEAST_SHARE, Quality
from dlbench.workloads.module.sources.source import ModelSource
from dlbench.workloads.module.workers import find_maker, for_source

_SCORED_TOKENS, _LEAST_TEXTS = 1500, 24
UNCHECKED = ModuleFacts(
    about="",
    reference="",
    max_error=None,
    doubt="no text was checked; --reference names a model to score them",
)


@dataclass(frozen=True)
class Scorer:
    source: ModelSource
    min_quality: float | None
    new_tokens: int
    preparation: Preparation | None = None
    room_bytes: int = dataclasses.field(default_factory=free_memory_bytes, compare=False)

    def prepared(self, preparation: Preparation) -> "Scorer":
        """Loads the model, so that a fault in it does not wait for the end of the run."""
        try:
            self.source.fetch()
        except InputError as error:
            raise Failure("unavailable", str(error)) from None
        scorer = dataclasses.replace(self, preparation=preparation)
        scorer._ask([], False)
        return scorer

    def _ask(self, replies: list[tuple[str, str]], is_chat: bool) -> list[tuple[int, int]]:
        assert self.preparation is not None
        who, pool = find_maker(["torch"], self.source, [], "--reference"), self.preparation.pool
        setup = WorkerSetup(threads=default_threads(), keeps_memory=False)
        key = for_source(WorkerKey(who, setup, 0, role="reference"), self.source, "")
        request = Score(self.source.path, self.room_bytes, replies, is_chat)
        with self.preparation.observer.preparing("the reference"):
            pool.ensure_started([key], pool.keys, 0)
            return pool.worker(key).process.ask(request, self.preparation.timeout_s)

    def facts(self, replies: list[tuple[str, str]], is_chat: bool) -> ModuleFacts:
        wanted = min(len(replies), max(_LEAST_TEXTS, _SCORED_TOKENS // self.new_tokens))
        facts = ModuleFacts(about="", reference=self.source.name, max_error=None)
        try:
            scores = self._ask(random.Random(0).sample(replies, wanted), is_chat)
        except Failure as failure:
            return replace(facts, doubt=f"the reference failed: {failure.reason}")
        if not (count := sum(count for _, count in scores)):
            return replace(facts, doubt="no reply had text to score, apart from reasoning")
        share, least = (
            sum(agreeing for agreeing, _ in scores) / count,
            self.min_quality or LEAST_SHARE,
        )
        quality = Quality(TOP1, share, least, len(scores), count)
        return replace(
            facts,
            doubt=quality.doubt(0),
            quality=share,
            quality_measure=TOP1,
            min_quality=least,
            quality_samples=len(scores),
        )
