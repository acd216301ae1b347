"""A reproduction suite and benchmark harness for TensorFlow. docs/api.md describes the names here."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tfrepro.api.bundling import bundle
    from tfrepro.api.checking import check
    from tfrepro.api.comparing import compare
    from tfrepro.api.doctoring import doctor
    from tfrepro.api.folders import load, report
    from tfrepro.api.results import (
        BundleResult,
        CommandResult,
        ComparisonResult,
        DoctorResult,
        Interrupted,
        RunResult,
        ScanResult,
        SearchResult,
    )
    from tfrepro.api.runs import run
    from tfrepro.api.searches import bisect, explain, shrink, triage, workarounds
    from tfrepro.api.tools import cached_environments, list_repros, prune_cache, scan
    from tfrepro.model import CannotRunError, ChangedResult, Cost, ExitCode, Failure, TfreproError, UsageError
else:
    _MODULES = (
        "api.tools",
        "api.results",
        "api.folders",
        "api.runs",
        "api.checking",
        "api.comparing",
        "api.doctoring",
        "api.bundling",
        "api.searches",
        "model",
    )

    def __getattr__(name: str) -> object:
        """Load a name's module when it is first used, so that importing tfrepro costs almost nothing."""
        if name not in __all__:
            raise AttributeError(f"module 'tfrepro' has no attribute {name!r}")
        from tfrepro.api.interrupts import finishing_imports

        with finishing_imports():
            for module_name in _MODULES:
                module = importlib.import_module(f"tfrepro.{module_name}")
                if hasattr(module, name):
                    break
        return getattr(module, name)

    def __dir__() -> list[str]:
        return __all__


__version__ = "0.1.0"
__all__ = [  # noqa: RUF022
    "run", "check", "compare", "report", "load", "bisect", "shrink", "workarounds", "bundle",
    "explain", "triage", "scan", "doctor", "list_repros", "cached_environments", "prune_cache",
    "CommandResult", "RunResult", "ComparisonResult", "SearchResult", "BundleResult", "ScanResult",
    "DoctorResult", "Failure", "Cost", "ChangedResult", "ExitCode",
    "TfreproError", "UsageError", "CannotRunError", "Interrupted",
]  # fmt: skip
