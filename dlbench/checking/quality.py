"""Measures agreement with the reference on what a model is used for."""

import re
from typing import Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from dlbench.checking.measures import SCORES, worst_cosine
from dlbench.checking.reference import NamedOutput

COSINE, TOP1, OWN = "cosine", "top-1", "own"
_EMBEDDING = re.compile(r"embed(ding)?s?$")
_BY_THE_WAY = re.compile("hidden_state|token_embed")  # Outputs that models return, and few use.


class QualityMeasure(NamedTuple):
    name: str
    places: Sequence[int]  # Of the outputs that it looks at.

    def answers(
        self, outputs: Sequence[np.ndarray], inputs: Dict[str, np.ndarray]
    ) -> List[np.ndarray]:
        """Keeps what it needs of one batch's outputs."""
        used = [outputs[place] for place in self.places]
        if self.name != TOP1:
            return used
        return [_choices(scores, inputs.get("attention_mask"), bool(used[1:])) for scores in used]


def usual_measure(outputs: Sequence[NamedOutput]) -> Optional[QualityMeasure]:
    """Tells by the outputs' names what a model is for. It must account for all of them."""
    places = [n for n, output in enumerate(outputs) if not _BY_THE_WAY.search(output.name.lower())]
    used = [outputs[place] for place in places]
    if not used or not all("float" in output.dtype for output in used):
        return None
    if all(SCORES.search(o.name.lower()) and 1 <= len(o.shape) <= 3 for o in used):
        return QualityMeasure(TOP1, places)
    if all(_EMBEDDING.search(o.name.lower()) and len(o.shape) == 2 for o in used):
        return QualityMeasure(COSINE, places)
    return None


def _choices(scores: np.ndarray, mask: Optional[np.ndarray], is_span: bool) -> np.ndarray:
    """Gives the classes that it chooses or, where each sample has one score, those scores."""
    is_by_token = mask is not None and scores.shape[:2] == mask.shape
    if scores.ndim == 1 or scores.shape[-1] == 1:
        return scores.astype(np.float64).ravel()
    if mask is not None and is_by_token and scores.ndim == 3:
        return np.asarray(scores.argmax(-1)[mask != 0])
    if mask is not None and is_by_token and is_span:
        scores = np.where(mask != 0, scores, -np.inf)
    return np.asarray(scores.argmax(-1).ravel())


def _agreeing(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    if theirs.dtype.kind != "f":
        return np.asarray(ours == theirs)
    even = len(theirs) // 2 * 2  # A ranker's choice is that between two neighbours.
    return np.asarray(
        np.sign(ours[:even:2] - ours[1::2]) == np.sign(theirs[:even:2] - theirs[1::2])
    )


def agreement(
    measure: str, ours: Sequence[Sequence[np.ndarray]], theirs: Sequence[Sequence[np.ndarray]]
) -> Tuple[float, int]:
    """Gives the quality of some batches' answers, and their number of embeddings or choices."""
    by_output = zip(zip(*ours), zip(*theirs))
    pairs = [(np.concatenate(one), np.concatenate(other)) for one, other in by_output]
    if measure == COSINE:
        return max(0.0, min(worst_cosine(*pair, True) for pair in pairs)), len(pairs[0][0])
    agreeing = (
        np.all([_agreeing(*pair) for pair in pairs], 0)
        if _are_alike(pairs)
        else np.concatenate([_agreeing(*pair) for pair in pairs])
    )
    return float(agreeing.mean()) if agreeing.size else 1.0, agreeing.size


def _are_alike(pairs: Sequence[Tuple[np.ndarray, np.ndarray]]) -> bool:
    """Whether the outputs make one choice together, as the two ends of a span do."""
    return len({(right.dtype.kind, right.shape) for _, right in pairs}) == 1
