"""Made-up cases for the rules that say whose a trouble is."""

import datetime
from dataclasses import replace

from support.attempts import case_of
from tfrepro.diagnosis import OwnCode, signatures
from tfrepro.investigations.blame import assign, gather
from tfrepro.model import (
    Answer,
    Build,
    Code,
    Diagnosis,
    Evidence,
    Failure,
    Host,
    Limits,
    Outcome,
    Record,
    Switch,
    TroubledCase,
    Workaround,
    Workarounds,
)

KERAS_2 = {"tensorflow": "2.15.1", "keras": "2.15.0"}
EARLIER = {"tensorflow": "2.19.1", "keras": "3.9.0"}
CURRENT = {"tensorflow": "2.22.0", "keras": "3.15.1"}


def attempt(packages=CURRENT, result=None, evidence=None, path="w.py", layers=(), **workload):
    """Return one that ended well, unless `result` says otherwise. `evidence` has fields of its evidence."""
    case = case_of(packages=packages, **workload)
    case = replace(case, workload=replace(case.workload, path=path))
    host = Host("Linux", "6", "x86_64", "CPU", 2, 1000)
    seen = Evidence(1.0, build=Build(packages["tensorflow"], keras=layers), **(evidence or {}))
    started = datetime.datetime(2026, 1, 1)
    return Record("id", case, 1, started, host, Limits.of(None), result or Diagnosis(Outcome.OK), seen)


def raising(raised, packages=CURRENT, path="w.py", **more):
    result = Diagnosis(Outcome.ERROR, f"{raised.type}: {raised.message}")
    return attempt(packages, result, {"raised": raised}, path, **more)


def with_legacy_keras(record):
    case = replace(record.case, workload=replace(record.case.workload, tf_keras=True))
    return replace(record, case=case)


def switches(*clearing, unconfirmed=(), useless=()):
    def workarounds(names):
        return tuple(Workaround(Switch(name)) for name in names)

    return Workarounds(workarounds(clearing), 9, unconfirmed=workarounds(unconfirmed), useless=useless)


def troubled_case(witness, *conclusions, trouble=None, old=None):
    """The trouble is by default the witness's failure."""
    trouble = trouble or Failure(signatures(witness)[0], 3, 3)
    answers = tuple(Answer("", "w", "", "cpu", "", True, "", conclusion=each) for each in conclusions)
    return TroubledCase(trouble, (witness,), witness, old=(old,) if old else (), answers=answers)


def judged(witness, *conclusions, trouble=None, old=None, source="import keras\n", legacy=None):
    """`legacy` is the attempt that had `legacy_keras`, which by default ran only tf_keras."""
    stored = [with_legacy_keras(legacy or attempt(layers=("tf_keras",)))]
    code = OwnCode(witness.case.workload, source, {}, Code())
    return assign(gather(troubled_case(witness, *conclusions, trouble=trouble, old=old), code, stored))
