"""What a share of agreeing samples shows about all samples of their kind."""

_LEVEL = 0.05
_MOST_SAMPLES = 10**6


def is_shown(share: float, samples: int, least: float) -> bool:
    """Whether Clopper and Pearson's one-sided 95% bound reaches `least`."""
    from scipy.special import betainc

    agreeing = share * samples
    return agreeing > 0 and bool(betainc(agreeing, samples - agreeing + 1, least) <= _LEVEL)


def samples_to_show(share: float, least: float) -> int | None:
    """Counts the samples that would show a share to reach `least`, if any number would."""
    if not is_shown(share, _MOST_SAMPLES, least):
        return None
    too_few, enough = 0, _MOST_SAMPLES
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if is_shown(share, middle, least) else (middle, enough)
    return enough
