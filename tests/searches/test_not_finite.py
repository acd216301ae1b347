"""Which changed results `explain` follows as a NaN or an infinity."""

from math import inf, nan

import pytest

from tfrepro.investigations.explaining.ops import not_finite
from tfrepro.model import Aspect, ChangedResult, Extent


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ([25.0], [nan], "NaN"),
        ([25.0], [-inf], "inf"),
        ([inf, 0.5], [inf, nan], "NaN"),
        ([nan], [5.4], ""),
        ([inf, 1.0], [inf, 2.0], ""),
    ],
)
def test_only_a_value_that_has_become_one_counts(old, new, expected):
    extents = [tuple(Extent.of([value]) for value in side) for side in (old, new)]
    change = ChangedResult("line 1", "", "stdout", "", Aspect.VALUES, old=extents[0], new=extents[1])
    assert not_finite(change) == expected


@pytest.mark.parametrize(
    ("new", "expected"), [("loss nan", "NaN"), ("loss -Inf", "inf"), ("info: banana", "")]
)
def test_a_changed_line_counts_by_its_words(new, expected):
    change = ChangedResult("line 1", new, "stdout", "", Aspect.TEXT, forms=("loss 1", new))
    assert not_finite(change) == expected
