"""Repros and scripts: finding them, reading their headers, and resolving them into workloads."""

from tfrepro.catalog.header import read_script
from tfrepro.catalog.sources import Source, source_of
from tfrepro.catalog.units import parse_assignment, parse_like, parse_memory
from tfrepro.catalog.workloads import (
    Choices,
    Entry,
    builtin,
    declares_repro,
    find,
    repros_folder,
    resolve,
    tests_of,
    unknown,
)
