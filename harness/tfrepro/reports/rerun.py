"""The command that runs a search's workload again."""

import shlex
from collections.abc import Mapping

from tfrepro.model import RunOptions, Search, SearchOptions, Size


def rerun_command(search: Search, options: RunOptions, own: SearchOptions, sizes: Mapping[str, int]) -> str:
    """Return the command that runs the workload at these sizes."""
    changes = {name: value for name, value in sizes.items() if value != search.start.workload.params[name]}
    kept = [given for given in options.param if given.partition("=")[0].strip() not in changes]
    here = search.start.environment
    compared = bool(own.old or own.old_side or own.new_side)
    new = options.env[:1] or ([here.label.split()[0] if here.as_of else here.python] if compared else [])
    sides = (("old", own.old_side), ("new", own.new_side))
    named: dict[str, object] = {
        "variant": search.start.workload.variant,
        "size": options.size if options.size is not Size.SMOKE else None,
        "device": options.device if own.new_side.device else search.start.target,
        "old": own.old or (new if compared else None),
        "new" if compared else "env": new,
        **{f"{which}-{name}": value for which, side in sides for name, value in vars(side).items()},
        "tolerance": own.criteria.tolerance and f"{own.criteria.tolerance * 100:g}%",
        "ignore": own.criteria.ignore,
        "with": options.extra,
        "as-of": options.as_of,
        "setenv": options.setenv,
        "memory": options.memory,
        "host-memory": options.host_memory,
        "timeout": options.timeout and f"{options.timeout:g}",
        "stall": options.stall and f"{options.stall:g}",
        "param": [*kept, *(f"{name}={value}" for name, value in changes.items())],
    }
    words = ["tfrepro", "check" if compared else "run", *options.targets]
    for name, values in named.items():
        for value in filter(None, values if isinstance(values, list | tuple) else [values]):
            words += [f"--{name}", str(value)]
    return shlex.join(words + ["--warm-caches"] * options.warm_caches)
