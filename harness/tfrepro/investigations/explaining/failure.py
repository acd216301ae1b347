"""The user's line, and the op or native frame, of an error, a crash or a hang."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tfrepro.diagnosis import awaited_queues, fatal_death, root_cause, telling_frame, who_died, whole_cause
from tfrepro.investigations.explaining.inspector import Inspector
from tfrepro.model import (
    Culprit,
    Explanation,
    Failure,
    Frame,
    Kind,
    Outcome,
    Place,
    Raised,
    Record,
    Suspect,
    ThreadStack,
    Topic,
)
from tfrepro.supervisor import PORTABLE

HELD_S = 2.0  # without any work, after which a thread is taken to be held at its crash
_QUOTED = re.compile(r'File "([^"\n]+)", line (\d+)')


def located(inspector: Inspector, failure: Failure) -> Explanation:
    """Say where a failure happens, for those that have no method of their own."""
    record = inspector.witness
    what = failure.signature.what
    if what == Kind.RESTORE_FAILURE:
        return _of_lost_state(inspector)
    if what == Outcome.ERROR:
        suspects = _of_error(inspector, failure.signature.op)
    elif what == Kind.CHILD_FAILURE:
        suspects = _of_first_death(inspector)
    elif what == Outcome.CRASH:
        suspects = _of_crash(inspector, failure.signature.op)
    elif what in (Outcome.HANG, Outcome.TIMEOUT):
        suspects = _of_queues(inspector) or list(_of_threads(inspector, _threads(record)))
        suspects += _of_first_death(inspector)
    else:
        suspects = _of_finding(record, what)
    if suspects:
        return Explanation(Topic.FAILURE, tuple(suspects))
    return Explanation(Topic.FAILURE, doubt="no line, op or frame is known for it")


def _of_error(inspector: Inspector, op: str) -> list[Suspect]:
    """Lead with a thread or a child that died, if the script only passes that on."""
    evidence = inspector.witness.evidence
    if evidence is None:
        return []
    in_worker = _of_first_death(inspector)
    if in_worker and fatal_death(evidence):
        return in_worker
    own = of_exception(inspector, op)
    exited_at = inspector.code.innermost(evidence.exit_frames)
    if exited_at:
        own.append(Suspect(Culprit.LINE, place=exited_at))
    return own + in_worker


def _of_first_death(inspector: Inspector) -> list[Suspect]:
    """Return where the first thread or child to die raised. It is itself the first suspect."""
    evidence = inspector.witness.evidence
    death = evidence.deaths[0] if evidence and evidence.deaths else None
    if death is None or death.raised is None:
        return []
    place = inspector.code.innermost(death.raised.frames)
    worker = Suspect(Culprit.WORKER, who_died(death), place=place, detail=whole_cause(death.raised))
    return [worker, *_of_raised(inspector, death.raised)]


def _of_queues(inspector: Inspector) -> list[Suspect]:
    """Return the queues that Session.run waits on, any runner that was not started, and the calling line."""
    evidence = inspector.witness.evidence
    queues = awaited_queues(evidence) if evidence else []
    if not queues:
        return []
    suspects = []
    runners = []
    for use in queues:
        made_at = inspector.code.innermost([use.made_at]) if use.made_at else None
        if not use.upstream:
            state = "full" if use.adds else "empty"
            suspects.append(
                Suspect(Culprit.QUEUE, use.queue, place=made_at, detail=state if len(queues) == 1 else "")
            )
        if use.runner_missing:
            runners.append(Suspect(Culprit.QUEUE_RUNNER, use.queue, place=made_at))
    called_at = _place_of(inspector, queues[0].called_at)
    return [*suspects, *runners, Suspect(Culprit.LINE, place=called_at)]


def of_exception(inspector: Inspector, op: str = "") -> list[Suspect]:
    """Return the suspects of the exception that ended the script, if one did."""
    evidence = inspector.witness.evidence
    return _of_raised(inspector, evidence.raised, op) if evidence and evidence.raised else []


def _of_raised(inspector: Inspector, raised: Raised, op: str = "") -> list[Suspect]:
    """Return the op that failed and the line that made it, and the line that was running."""
    oom = _details(inspector.witness, Kind.OOM_DEVICE, Kind.OOM_HOST)
    if not op:
        op = root_cause(raised).op or str(oom.get("op", ""))
    made_at = _quoted_line(inspector, raised)
    running = inspector.code.innermost(raised.frames)

    suspects = []
    if op:
        suspects.append(_failed_op(op, made_at or running, oom))
    elif made_at:
        suspects.append(Suspect(Culprit.LINE, place=made_at))
    if running and all(suspect.place != running for suspect in suspects):
        suspects.append(Suspect(Culprit.LINE, place=running))
    # If nothing says more than the running line, name the library's function that raised.
    if not op and made_at in (None, running) and raised.frames:
        frame = raised.frames[-1]
        place = _place_of(inspector, frame)
        if place and not place.code:
            suspects.append(Suspect(Culprit.FRAME, frame.function, place=place))
    return suspects


def _quoted_line(inspector: Inspector, raised: Raised) -> Place | None:
    """Return the user's innermost line that an exception's message quotes.

    A graph's error quotes the stack that made the op, and AutoGraph's the lines that it had rewritten.
    """
    frames = [Frame("", file, int(line)) for file, line in _QUOTED.findall(raised.message + raised.cause)]
    return inspector.code.innermost(frames)


def _failed_op(op: str, place: Place | None, oom: Mapping[str, str | int | float]) -> Suspect:
    """Return an op, with what it asked for if it ran out of memory."""
    node = str(oom.get("node", ""))
    layer = "" if node == op else node
    shape = f"shape {oom['shape']}" if "shape" in oom else ""
    asked_mib = float(oom["bytes"]) / 2**20 if oom.get("bytes") else None
    return Suspect(Culprit.OP, op, layer, place, shape, new=asked_mib)


def _of_lost_state(inspector: Inspector) -> Explanation:
    """Name the line that loads it. TensorFlow warns only later, so several cannot be told apart."""
    value = _details(inspector.witness, Kind.RESTORE_FAILURE).get("value")
    detail = f"{value} is not restored" if value else ""
    places = inspector.lines_that_are("loading")
    suspects = tuple(Suspect(Culprit.LINE, place=place, detail=detail) for place in places)
    if len(places) == 1:
        return Explanation(Topic.FAILURE, suspects)
    which = " and ".join(map(str, places))
    doubt = f"saved state is loaded at {which}" if places else "no line of yours was seen to load saved state"
    return Explanation(Topic.FAILURE, suspects, doubt)


def _of_finding(record: Record, kind: str) -> list[Suspect]:
    details = _details(record, kind)
    op = str(details.get("op", ""))
    node = str(details.get("node", ""))
    if op:
        return [Suspect(Culprit.OP, op, node)]
    if node:
        return [Suspect(Culprit.OP, node)]
    return []


def _details(record: Record, *kinds: str) -> Mapping[str, str | int | float]:
    """Return the details of an attempt's first finding of one of these kinds."""
    for finding in record.result.findings:
        if finding.kind in kinds:
            return finding.details
    return {}


def _of_crash(inspector: Inspector, op: str) -> list[Suspect]:
    record = inspector.witness
    threads = _held_at_crash(inspector) or _threads(record)
    suspects = list(_of_threads(inspector, threads))
    in_import = record.evidence and record.evidence.importing
    if op and not in_import:
        suspects.append(Suspect(Culprit.OP, op))
    return suspects


def _of_threads(inspector: Inspector, threads: Sequence[ThreadStack]) -> Iterator[Suspect]:
    """Yield the user's line of each thread, and the native or else the library's frame that it is in."""
    parent_pid = min((thread.pid for thread in threads), default=0)
    for thread in threads:
        who = _who(thread, parent_pid)
        place = inspector.code.innermost(thread.frames)
        if place:
            yield Suspect(Culprit.LINE, place=place, detail=who)
        native = telling_frame(thread)
        if native:
            library = native.file.rpartition("/")[2]
            detail = ", ".join(part for part in (library, who) if part)
            yield Suspect(Culprit.FRAME, native.function, detail=detail)
        elif place:
            frames = [frame for frame in _python_frames(thread) if "/tfrepro/worker/" not in frame.file]
            innermost = _place_of(inspector, frames[-1])
            if innermost != place:
                yield Suspect(Culprit.FRAME, frames[-1].function, place=innermost, detail=who)


def _who(thread: ThreadStack, parent_pid: int) -> str:
    if thread.pid != parent_pid:
        return "in a child"
    if thread.tid != thread.pid:
        return "in another thread"
    return ""


def _held_at_crash(inspector: Inspector) -> list[ThreadStack]:
    """Return the thread that crashed, with native frames, which a crash does not leave.

    An inspection pauses the thread at its crash, where its stack can be read. If none of the user's code is
    on that stack, the main thread comes before it.
    """
    witness = inspector.witness
    if PORTABLE or not witness.evidence:
        return []
    limits = replace(witness.limits, blocked_s=HELD_S, deadline_s=2 * witness.evidence.wall_s + 15)
    look = inspector.look("held at its crash", {"what": "crash"}, limits=limits)
    for thread in _threads(look.record):
        pauses = [index for index, frame in enumerate(thread.frames) if frame.function.endswith("pause")]
        if not pauses:
            continue
        crashed = replace(thread, frames=thread.frames[: pauses[-1]])
        if inspector.code.innermost(thread.frames) or not witness.evidence.threads:
            return [crashed]
        main = witness.evidence.threads[0]
        return [replace(main, frames=_python_frames(main)), crashed]
    return []


def _threads(record: Record) -> Sequence[ThreadStack]:
    return record.evidence.threads if record.evidence else ()


def _python_frames(thread: ThreadStack) -> tuple[Frame, ...]:
    return tuple(frame for frame in thread.frames if not frame.native)


def _place_of(inspector: Inspector, frame: Frame) -> Place | None:
    return inspector.code.place(f"{frame.file}:{frame.line}")
