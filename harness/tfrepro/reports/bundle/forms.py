"""Lay a report out as each project asks for it."""

from collections.abc import Callable
from dataclasses import dataclass

from tfrepro.model import Project

EMPTY = "_No response_"  # what TensorFlow's form writes for a field left blank


@dataclass(frozen=True)
class Fields:
    """What the forms ask for, in Markdown."""

    is_performance: bool
    in_nightly: bool
    source: str
    tensorflow: str  # with its Keras
    system: str
    python: str
    gpu_stack: str
    gpu: str
    behaviour: str
    expected: str
    details: str
    code: str
    log: str


def lay_out(project: str, fields: Fields) -> list[str]:
    """Return the sections of a project's form. What is nobody's in particular gets TensorFlow's."""
    forms: dict[str, Callable[[Fields], list[str]]] = {Project.KERAS: _keras, Project.TF_KERAS: _tf_keras}
    return forms.get(project, _tensorflow)(fields)


def _tensorflow(fields: Fields) -> list[str]:
    answers = {
        "Issue type": "Performance" if fields.is_performance else "Bug",
        "Have you reproduced the bug with TensorFlow Nightly?": "Yes" if fields.in_nightly else "No",
        "Source": fields.source,
        "TensorFlow version": fields.tensorflow,
        "Custom code": "Yes",
        "OS platform and distribution": fields.system,
        "Mobile device": "",
        "Python version": fields.python,
        "Bazel version": "",
        "GCC/compiler version": "",
        "CUDA/cuDNN version": fields.gpu_stack,
        "GPU model and memory": fields.gpu,
        "Current behavior?": f"{fields.behaviour}\n\n{fields.expected}\n\n{fields.details}",
        "Standalone code to reproduce the issue": fields.code,
        "Relevant log output": fields.log,
    }
    return [f"### {label}\n\n{text or EMPTY}" for label, text in answers.items()]


def _keras(fields: Fields) -> list[str]:
    """Keras 3 has no form, so the code comes early, and nothing is left blank."""
    versions = {
        "Backend": f"TensorFlow {fields.tensorflow}",
        "Python": fields.python,
        "System": fields.system,
        "GPU": ", ".join(filter(None, (fields.gpu, fields.gpu_stack))),
    }
    answers = {
        "What happens": f"{fields.behaviour}\n\n{fields.expected}",
        "Code to reproduce it": fields.code,
        "Output": fields.log,
        "Details": fields.details,
        "Versions": "\n".join(f"- {label}: {text}" for label, text in versions.items() if text),
    }
    return [f"### {label}\n\n{text}" for label, text in answers.items() if text]


def _tf_keras(fields: Fields) -> list[str]:
    system = {
        "Have I written custom code": "Yes",
        "OS Platform and Distribution": fields.system,
        "TensorFlow installed from": fields.source,
        "TensorFlow version": fields.tensorflow,
        "Python version": fields.python,
        "GPU model and memory": ", ".join(filter(None, (fields.gpu, fields.gpu_stack))) or "none",
        "Exact command to reproduce": "see below",
    }
    answers = {
        "System information": "\n".join(f"- {label}: {text}" for label, text in system.items()),
        "Describe the problem": fields.behaviour,
        "Describe the current behavior": fields.details,
        "Describe the expected behavior": fields.expected,
        "Standalone code to reproduce the issue": fields.code,
        "Source code / logs": fields.log or "None.",
    }
    return [f"**{label}**\n\n{text}" for label, text in answers.items()]
