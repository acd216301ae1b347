"""Costs: more time or memory than another side needs. `owner` answers the protocol's questions about them."""

from tfrepro.trouble.costs.ratios import FLOORS, compare, figures, import_is_measured, ratio, speed_measure
