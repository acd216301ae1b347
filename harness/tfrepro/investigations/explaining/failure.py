"""The user's line, and the op or native frame, of an error, a crash or a hang."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tfrepro.diagnosis import root_cause, telling_frame
from tfrepro.investigations.explaining.inspector import Inspector
from tfrepro.model import Culprit, Explanation, Failure, Frame, Kind, Outcome, Suspect, ThreadStack, Topic
from tfrepro.supervisor import PORTABLE

HELD_S = 2.0  # without any work, after which a thread is taken to be held at its crash
_QUOTED = re.compile(r'File "([^"\n]+)", line (\d+)')


def located(inspector: Inspector, failure: Failure) -> Explanation:
    record, what = inspector.witness, failure.signature.what
    threads = record.evidence.threads if record.evidence else ()
    if what == Outcome.ERROR:
        suspects = of_exception(inspector, failure.signature.op)
    elif what == Outcome.CRASH:
        suspects = list(_of_threads(inspector, _held_at_crash(inspector) or threads))
        if failure.signature.op and not (record.evidence and record.evidence.importing):
            suspects.append(Suspect(Culprit.OP, failure.signature.op))
    elif what in (Outcome.HANG, Outcome.TIMEOUT):
        suspects = list(_of_threads(inspector, threads))
    else:
        details = next(finding.details for finding in record.result.findings if finding.kind == what)
        op, node = (str(details.get(name, "")) for name in ("op", "node"))
        suspects = [Suspect(Culprit.OP, op or node, node * bool(op))] * bool(op or node)
    advice = "; tf.debugging.enable_check_numerics() finds the first op with a NaN" * (what == Kind.NAN_LOSS)
    return Explanation(
        Topic.FAILURE, tuple(suspects), f"no line, op or frame is known for it{advice}" * (not suspects)
    )


def of_exception(inspector: Inspector, op: str = "") -> list[Suspect]:
    """Return the op that failed and the line that made it, and the line that was running."""
    record = inspector.witness
    if not (raised := record.evidence and record.evidence.raised):
        return []
    details = next(
        (f.details for f in record.result.findings if f.kind in (Kind.OOM_DEVICE, Kind.OOM_HOST)), {}
    )
    op, running = (
        op or root_cause(raised).op or str(details.get("op", "")),
        inspector.code.innermost(raised.frames),
    )
    # A graph's error quotes the stack that made the op, and AutoGraph's the lines that it had rewritten.
    quoted = (Frame("", file, int(line)) for file, line in _QUOTED.findall(raised.message + raised.cause))
    made = inspector.code.innermost(quoted)
    shape = f"shape {details['shape']}" if "shape" in details else ""
    node = str(details.get("node", ""))
    asked = float(details.get("bytes", 0)) / 2**20 or None
    suspects = [Suspect(Culprit.OP, op, node * (node != op), made or running, shape, new=asked)] * bool(op)
    suspects += [Suspect(Culprit.LINE, place=made)] * bool(made and not op)
    if running and all(suspect.place != running for suspect in suspects):
        suspects.append(Suspect(Culprit.LINE, place=running))
    for frame in raised.frames[-1:] if not op and made in (None, running) else ():
        if (place := inspector.code.place(f"{frame.file}:{frame.line}")) and not place.code:
            suspects.append(Suspect(Culprit.FRAME, frame.function, place=place))
    return suspects


def _of_threads(inspector: Inspector, threads: Sequence[ThreadStack]) -> Iterator[Suspect]:
    placed = [(thread, inspector.code.innermost(thread.frames)) for thread in threads]
    parent = min((thread.pid for thread in threads), default=0)
    for thread, place in placed:
        python = [f for f in thread.frames if not f.native and "/tfrepro/worker/" not in f.file][-1:]
        who = "in a child" if thread.pid != parent else "in another thread" * (thread.tid != thread.pid)
        if place:
            yield Suspect(Culprit.LINE, place=place, detail=who)
        if frame := telling_frame(thread):
            library = frame.file.rpartition("/")[2]
            yield Suspect(Culprit.FRAME, frame.function, detail=", ".join(filter(None, [library, who])))
        elif place and (inner := inspector.code.place(f"{python[0].file}:{python[0].line}")) != place:
            yield Suspect(Culprit.FRAME, python[0].function, place=inner, detail=who)


def _held_at_crash(inspector: Inspector) -> list[ThreadStack]:
    """Return the main thread and the one that crashed, with native frames, which a crash does not leave."""
    record = inspector.witness
    if PORTABLE or not record.evidence:
        return []
    limits = replace(record.limits, blocked_s=HELD_S, deadline_s=2 * record.evidence.wall_s + 15)
    evidence = inspector.look("held at its crash", {"what": "crash"}, limits=limits).record.evidence
    for thread in evidence.threads if evidence else ():
        if held := [at for at, frame in enumerate(thread.frames) if frame.function.endswith("pause")]:
            crashed = replace(thread, frames=thread.frames[: held[-1]])
            main = [
                replace(t, frames=tuple(f for f in t.frames if not f.native))
                for t in record.evidence.threads[:1]
            ]
            return [crashed] if inspector.code.innermost(thread.frames) else [*main, crashed]
    return []
