"""Compare what one probe read in two releases. A reading maps names to numbers, or is an error's text."""

import numpy as np

RELATIVE = 2e-4
ROUNDING = 2e-6  # as a share of the largest value, since a small one may be the difference of two large ones
SAMPLED = "sampled"  # begins the name of a figure that was estimated from random draws
SAMPLING_ERROR = 0.08


def differing(old, new):
    """Return the names of the values that differ silently. An error on either side is not silent."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return []
    return [name for name in sorted({*old, *new}) if not same(name, old.get(name), new.get(name))]


def same(name, old, new):
    if old is None or new is None or len(old) != len(new):
        return False
    if name.startswith(SAMPLED):
        return np.allclose(old, new, rtol=SAMPLING_ERROR, atol=SAMPLING_ERROR / 2)
    largest = np.abs(np.nan_to_num(old, posinf=0, neginf=0)).max(initial=0)
    return np.allclose(old, new, rtol=RELATIVE, atol=ROUNDING * max(largest, 1), equal_nan=True)
