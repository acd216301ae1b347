"""How often a failure happens, and whether that changed."""

import functools

from tfrepro.model import MIN_ATTEMPTS, Change, Rate


@functools.cache
def rate(hits: int, attempts: int) -> Rate:
    """Return a rate with its Clopper-Pearson interval."""
    if not attempts:
        return Rate(0, 0, 0.0, 1.0)
    from scipy import stats  # slow to load

    interval = stats.binomtest(hits, attempts).proportion_ci()
    return Rate(hits, attempts, float(interval.low), float(interval.high))


def compare_rates(old: Rate, new: Rate, alpha: float, *, alike: bool = True) -> Change:
    """Return regressed, fixed, unchanged or inconclusive. `alike` says that the hits were all one failure."""
    if min(old.attempts, new.attempts) < MIN_ATTEMPTS:
        return Change.INCONCLUSIVE
    never = old.hits == 0 and new.hits == 0
    always = old.hits == old.attempts and new.hits == new.attempts
    if never or always:
        return Change.UNCHANGED
    if _rose(old, new, alpha, alike):
        return Change.REGRESSED
    if new.hits == 0 and _rose(new, old, alpha, alike):  # a failure that has only become rarer is not fixed
        return Change.FIXED
    return Change.INCONCLUSIVE


def _rose(before: Rate, after: Rate, alpha: float, alike: bool) -> bool:
    if alike and before.hits == 0 and after.hits == after.attempts:
        return True
    from scipy import stats  # slow to load

    table = [[side.hits, side.attempts - side.hits] for side in (after, before)]
    return bool(stats.fisher_exact(table, alternative="greater").pvalue < alpha)
