"""Results that no process computed, put through the sampling and the rules of `check`."""

import tempfile
from dataclasses import replace
from pathlib import Path

from made_up import CPU, ENVIRONMENT, attempts

from tfrepro.investigations import check
from tfrepro.investigations.judgement import judge
from tfrepro.model import Backend, Criteria, Device, Evidence, Output, Outputs, Question, Text
from tfrepro.runner import Job
from tfrepro.runner.isolation import FileChange, Workspace
from tfrepro.runner.written import with_written_files
from tfrepro.supervisor import Surroundings
from tfrepro.trouble.rule import Rule
from tfrepro.trouble.sampler import Sampler

BLANK = attempts(1)[0]
GPU = Device(Backend.CUDA, name="A GPU")


def checked(old, new, device=CPU, keras=("", ""), **criteria):
    """Return the case's comparison. A side is its outputs, or a function from an attempt's job to them."""

    def attempt(job):
        side = {"old": old, "new": new}[job.case.environment.label]
        outputs = side(job) if callable(side) else side
        return replace(BLANK, case=job.case, repeat=job.repeat, evidence=Evidence(1.0, outputs=outputs))

    def job_of(label, keras):
        packages = ENVIRONMENT.packages | ({"keras": keras} if keras else {})
        environment = replace(ENVIRONMENT, label=label, packages=packages)
        case = replace(BLANK.case, environment=environment, device=device)
        return Job(case, 1, BLANK.limits, ())

    rule = Rule(criteria=Criteria(judge=(Question.RESULTS,), **criteria))
    sampler = Sampler(lambda jobs: list(map(attempt, jobs)))
    [pair] = check.sample(sampler, [(job_of("old", keras[0]), job_of("new", keras[1]))], rule)
    return judge(pair, rule).case


def amounts(case):
    return [change.amounts for change in case.troubles]


def gaps(case):
    """Return what a case says that it left out of the results."""
    return [phrase for phrase in case.coverage.unseen if not phrase.startswith(("--judge", "the workload"))]


def is_disturbed(job):
    return job.case.workload.controlled == "disturbed"


def together(*several):
    """Return the outputs of an attempt that gave all of these."""
    items, texts, unread = (), (), ()
    for outputs in several:
        items, texts, unread = items + outputs.items, texts + outputs.texts, unread + outputs.unread
    return Outputs(items, texts=texts, unread=unread)


def array(*values, dtype="float32", shape=None):
    shape = shape or (len(values),)
    return Outputs((Output("predict 1", "predict()", "t.py:3", "", (1,), values, dtype, shape),))


def curve(values):
    rows = tuple(range(1, len(values) + 1))
    loss = Output("fit 1/loss by step", "loss", "", "step", rows, tuple(values))
    return Outputs((loss,), trained=True, losses=(loss.key,))


def weight(name, start, update):
    """Return a weight's starting values and its first update."""
    shape = (len(start),)
    first = Output(f"weights {name} #1 start", f"the starting values of {name}", "", "", (1,), start)
    moved = Output(f"weights {name} #1 update 1", f"the first update of {name}", "", "", (1,), update)
    items = replace(first, shape=shape), replace(moved, shape=shape, moment="update 1")
    return Outputs(tuple(replace(item, dtype="float32") for item in items))


def printing(stdout="", stderr=""):
    return Outputs(texts=(Text.of("stdout", "stdout", stdout), Text.of("stderr", "stderr", stderr)))


def writing(files):
    """Return the outputs of an attempt that wrote these texts or bytes, by their paths."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        workspace = Workspace(Surroundings(str(folder), {}))
        for name, content in files.items():
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
            workspace.listed[str(path)] = FileChange.CREATED
        return with_written_files(Outputs(), workspace, [], [str(folder)], str)
