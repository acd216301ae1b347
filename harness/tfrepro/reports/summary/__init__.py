"""A run as a grid of workloads against devices and environments, which every format draws from."""

from tfrepro.reports.summary.cell import SPREAD_LEGEND, Cell
from tfrepro.reports.summary.grid import Column, Grid
