"""issue.md, under the labels of TensorFlow's issue form."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace

from tfrepro.model import (
    SCRIPT,
    TENSORFLOW_DISTRIBUTIONS,
    Answer,
    Backend,
    Environment,
    Explanation,
    Export,
    Kind,
    Record,
    Reduced,
    SourceKind,
    TroubledCase,
    Verification,
    gpu_stack,
    map_strings,
)
from tfrepro.reports import answer as answers
from tfrepro.reports.bundle import description, setting
from tfrepro.reports.markdown import bullets, table
from tfrepro.reports.stacks import excerpt
from tfrepro.reports.text import fenced, markdown, one_line

BODY_LIMIT = 65_536  # GitHub counts characters; counting bytes is on the safe side
EMPTY = "_No response_"  # what the form writes for a field left blank
MOST_ANSWERS = 6
_HEADINGS = {"explain": "Where", "newest": "The newest release"}
_INSTALLED = re.compile(r"(?<![^\s\"'(])[^\s\"'()]*?/(?:lib/python[\d.]+/(?:\w+-packages/)?|\w+-packages/)")
_PERFORMANCE = (Kind.RECOMPILE, Kind.RETRACING, Kind.SLOW_COMPILE, Kind.SLOW_AUTOTUNE)


def render(
    troubled: TroubledCase, export: Export, verification: Verification, runs: Mapping[str, setting.Command]
) -> str:
    """The longest form that fits. What is cut is in the zip."""
    for room in (48_000, 24_000, 12_000, 6000, 2000, 400):
        fields = _short_fields(troubled) | {
            "Current behavior?": _behaviour(troubled, export, verification, room // 4),
            "Standalone code to reproduce the issue": _code(export, runs, room),
            "Relevant log output": _log(troubled, room // 4),
        }
        sections = [f"### {label}\n\n{text or EMPTY}" for label, text in fields.items()]
        text = "\n\n".join([f"# {markdown(description.title(troubled))}", *sections]) + "\n"
        if len(text.encode(errors="replace")) <= BODY_LIMIT:
            break
    return text


def _short_fields(troubled: TroubledCase) -> dict[str, str]:
    record = troubled.witness
    environment, device, host = record.case.environment, record.case.device, record.host
    build = record.evidence and record.evidence.build
    slow = troubled.ratio or (troubled.signature and troubled.signature.what in _PERFORMANCE)
    nightlies = [records for records in troubled.others if _is_nightly(records[0])]
    version = f"{build.git_version} {build.version}" if build else environment.tensorflow or "not installed"
    fields = {
        "Issue type": "Performance" if slow else "Bug",
        "Have you reproduced the bug with TensorFlow Nightly?": (
            "Yes" if _is_nightly(record) or any(description.hits(troubled, n) for n in nightlies) else "No"
        ),
        "Source": _origin(environment),
        "TensorFlow version": version + (f", with Keras {environment.keras}" if environment.keras else ""),
        "Custom code": "Yes",
        "OS platform and distribution": f"{host.system} {host.release} {host.machine}",
        "Mobile device": "",
        "Python version": environment.python_version,
        "Bazel version": "",
        "GCC/compiler version": "",
        "CUDA/cuDNN version": _gpu_stack(record),
        "GPU model and memory": ""
        if not device.is_gpu
        else device.name + (f", {device.memory_mib:,} MiB" if device.memory_mib else ""),
    }
    return {label: markdown(text) for label, text in fields.items()}


def _origin(environment: Environment) -> str:
    """Only what tfrepro resolved from an index is known to be a published wheel."""
    if any(name in environment.direct for name in TENSORFLOW_DISTRIBUTIONS):
        return (
            "source (assumed, as it came from a file, folder or URL; change this if it is a published wheel)"
        )
    return "binary" if environment.as_of else "binary (assumed; change this if you built TensorFlow)"


def _is_nightly(record: Record) -> bool:
    return ".dev" in (record.case.environment.tensorflow or "")


def _gpu_stack(record: Record) -> str:
    """The form has no field for ROCm, so that goes here too."""
    device, build = record.case.device, record.evidence and record.evidence.build
    if not device.is_gpu:
        return ""
    parts = gpu_stack(record.case.environment, build or None)
    if device.backend is Backend.ROCM and "ROCm" not in record.case.environment.gpu_libraries:
        parts.insert(0, "ROCm")
    return ", ".join(parts + ([f"driver {device.driver}"] if device.driver else []))


def _behaviour(troubled: TroubledCase, export: Export, verification: Verification, room: int) -> str:
    header, rows = description.versions(troubled)
    most = max(2, room // 200)
    parts = [
        markdown(_portable(description.symptom(troubled), troubled)),
        markdown(description.expected(troubled)),
        bullets([*description.facts(troubled), _portable(str(verification), troubled), *export.caveats]),
        table(header, rows[-most:]),
        f"{len(rows) - most} more environments are left out." if len(rows) > most else "",
    ]
    parts += [_answer(answer, troubled, room) for answer in troubled.answers[:MOST_ANSWERS]]
    if len(troubled.answers) > MOST_ANSWERS:
        parts.append("More results are under answers/ in the attached zip.")
    parts.append("The attached zip has the script, a notebook, pinned requirements and the full logs.")
    return "\n\n".join(filter(None, parts))


def _answer(answer: Answer, troubled: TroubledCase, room: int) -> str:
    is_small = troubled.witness.case.workload.kind is SourceKind.REDUCED
    if is_small and isinstance(found := answer.conclusion, Reduced):
        return (
            f"#### Size\n\nThe script below was cut down from {found.original_lines} lines."
            * found.is_shorter
        )
    answer = replace(answer, headline=answer.headline.removeprefix("where: "))  # which the heading says
    text = answers.markdown(map_strings(lambda each: _portable(each, troubled), answer), brief=True).strip()
    if len(text) > room:
        text = f"**{markdown(answer.headline)}** The details are under answers/ in the attached zip."
    if isinstance(answer.conclusion, Explanation):
        text += f"\n\nLines are counted in the author's own files, not in {SCRIPT}."
    return f"#### {markdown(_HEADINGS.get(answer.command, answer.command.capitalize()))}\n\n{text}"


def _portable(text: str, troubled: TroubledCase) -> str:
    """Without the folders that an environment and the user's project lie in."""
    workload = troubled.witness.case.workload
    home = workload.root or os.path.dirname(workload.path)
    # TensorFlow's messages can leave out a path's first slash.
    own = re.compile(rf"(?<![\w./-])/?{re.escape(home.strip('/'))}/")
    text = _INSTALLED.sub("", text)
    return own.sub("", text) if home.strip("/") else text


def _code(export: Export, runs: Mapping[str, setting.Command], room: int) -> str:
    commands = [f"# {one_line(name)}\n{command}" for name, command in runs.items()]
    usage = "\n".join(commands) if len(runs) > 1 else str(setting.Command(export.startup, ["run", SCRIPT]))
    source = export.files[SCRIPT]
    # A script cut short would not run, so it is here in full or not at all.
    code = (
        fenced(source, "python")
        if len(source) <= room
        else f"{SCRIPT} is too long to show; it is in the attached zip."
    )
    return f"{fenced(_clipped(usage, room), 'shell')}\n\n{code}"


def _log(troubled: TroubledCase, room: int) -> str:
    result, evidence = troubled.witness.result, troubled.witness.evidence
    logged = [finding.line for finding in result.findings if finding.line_number]
    parts = ["\n".join(logged)]
    if evidence:
        if raised := evidence.raised:
            lines = f"{raised.type}: {raised.message}".splitlines()
            own = [line for line in lines if line.strip() and "/tfrepro/worker/" not in line]
            own = own if len(own) <= 20 else [line for line in own if not _INSTALLED.search(line)]
            parts.append(_clipped("\n".join(own), 1500))
        parts.append("\n".join(excerpt(evidence.threads, 12)))
        tail = evidence.log_tail.strip().splitlines()[-25:]
        if tail and not raised:
            parts.append("\n".join(["[The end of the log]", *tail]))
    parts = [_portable(part, troubled) for part in parts if part]
    return fenced("\n\n".join(_clipped(part, room // len(parts)) for part in parts), "shell") if parts else ""


def _clipped(text: str, most: int) -> str:
    """Both ends, since TensorFlow puts the reason for an error last."""
    if len(text) <= most:
        return text
    head, tail = text[: most // 3], text[-2 * most // 3 :]
    head, tail = head.rpartition("\n")[0] or head, tail.partition("\n")[2] or tail  # whole lines, if any fit
    return f"{head}\n[... the attached zip has the rest ...]\n{tail}"
