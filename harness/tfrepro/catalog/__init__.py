"""Repros and scripts: finding them, reading their headers, and resolving them into workloads."""

from tfrepro.catalog.changes import known_changes, require_acceptable, undo_sources
from tfrepro.catalog.header import read_script
from tfrepro.catalog.sources import Source, source_of
from tfrepro.catalog.units import parse_assignment, parse_like, parse_memory
from tfrepro.catalog.workloads import (
    CHANGES,
    Choices,
    Entry,
    args_rank,
    builtin,
    change_paths,
    declares_repro,
    entries_of,
    find,
    holds_tests,
    repros_folder,
    require_params,
    require_variants,
    resolve,
    tests_of,
    unknown,
)
