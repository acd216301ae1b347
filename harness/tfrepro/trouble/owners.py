"""The owner of each kind of trouble."""

from typing import Any

from tfrepro.model import Trouble, Workload
from tfrepro.trouble.costs.owner import CostOwner
from tfrepro.trouble.failures.owner import FailureOwner
from tfrepro.trouble.protocol import Owner
from tfrepro.trouble.results.owner import ResultOwner

# A search follows the first kind that a case has.
OWNERS: list[Owner[Any]] = [FailureOwner(), ResultOwner(), CostOwner()]


def owner_of(trouble: Trouble) -> Owner[Trouble]:
    for owner in OWNERS:
        if isinstance(trouble, owner.kind):
            return owner
    raise TypeError(f"{type(trouble).__name__} has no owner")


def is_same(a: Trouble, b: Trouble, workload: Workload) -> bool:
    """Whether two troubles of a workload, of any kinds, are one."""
    return type(a) is type(b) and owner_of(a).is_same(a, b, workload)
