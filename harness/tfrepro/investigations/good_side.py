"""What sets the user's own good side apart from the one with the trouble. That is a workaround too."""

from dataclasses import replace

from tfrepro.investigations.search import Investigation
from tfrepro.investigations.sides import variable_label
from tfrepro.model import Case, Environment, GoodSide, Switch
from tfrepro.runner import Side


def good_side(investigation: Investigation) -> GoodSide | None:
    """Return None if the search has no old side. One that it has is free of the trouble."""
    start, old = investigation.jobs()
    if old is None or investigation.old is None:
        return None
    good, bad = old.case, start.case
    added = _only_in(investigation.old, good, investigation.side, bad)
    dropped = []
    for switch in _only_in(investigation.side, bad, investigation.old, good):
        # A variable to which the good side gives another value is among those that it adds.
        is_overridden = switch.variables and switch.variables.keys() <= good.workload.variables.keys()
        if not is_overridden:
            dropped.append(switch.name)
    return GoodSide(
        good.environment.label,
        releases=_other_releases(good.environment, bad.environment),
        other_packages=_has_other_packages(good, bad),
        device=good.target if good.target != bad.target else "",
        switch=_as_one(added),
        without=tuple(dropped),
    )


def _only_in(side: Side, case: Case, other_side: Side, other: Case) -> list[Switch]:
    """Return the switches that only one side has, and a switch for each further variable of its own."""
    public = case.workload.public_variables
    theirs = {switch.name for switch in other_side.built_in}
    found = []
    set_by_switches: set[str] = set()
    for switch in side.built_in:
        if switch.name not in theirs:
            found.append(replace(switch, variables={name: public[name] for name in switch.variables}))
            set_by_switches.update(switch.variables)
    for name, value in side.variables.items():
        if name not in set_by_switches and other.workload.variables.get(name) != value:
            found.append(Switch(variable_label(name, value), variables={name: public[name]}))
    return found


def _as_one(switches: list[Switch]) -> Switch | None:
    """Only all of them together are known to help."""
    if not switches:
        return None
    joined = switches[0]
    for switch in switches[1:]:
        joined = Switch(
            f"{joined.name}+{switch.name}",
            params=joined.params | switch.params,
            variables=joined.variables | switch.variables,
            setup=(*joined.setup, *switch.setup),
            tf_keras=joined.tf_keras or switch.tf_keras,
        )
    return joined


def _other_releases(good: Environment, bad: Environment) -> dict[str, str]:
    releases = {}
    if good.tensorflow and good.tensorflow != bad.tensorflow:
        releases["TensorFlow"] = good.tensorflow
    if good.keras and good.keras != bad.keras:
        releases["Keras"] = good.keras
    return releases


def _has_other_packages(good: Case, bad: Case) -> bool:
    """Whether their environments differ, apart from what a switch has installed."""
    if good.environment.python_version != bad.environment.python_version:
        return True
    differing = {name for name, _ in good.environment.packages.items() ^ bad.environment.packages.items()}
    if good.workload.tf_keras != bad.workload.tf_keras:
        differing -= {"tf-keras", "tf-keras-nightly"}
    return bool(differing)
