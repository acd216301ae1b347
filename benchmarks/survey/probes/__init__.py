"""Each module's `probes()` yields names, with functions that return numbers by name."""
