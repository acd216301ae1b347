"""The parts of TensorFlow that switches turn off, by the names that its maintainers know."""

_PARTS = {
    "xla_off": "XLA",
    "xla_clustering_off": "XLA's auto-clustering",
    "onednn_off": "oneDNN",
    "grappler_off": "Grappler",
    "remapping_off": "Grappler's remapper",
    "layout_off": "Grappler's layout optimizer",
}


def with_switch(name: str) -> str:
    return f"without {_PARTS[name]}" if name in _PARTS else f"with {name}"


def without_switch(name: str) -> str:
    return f"with {_PARTS[name]}" if name in _PARTS else f"without {name}"
