"""The eager call that a shrunk script makes before the call of a graph that fails."""

import pytest

from tfrepro.investigations.reduction.control import with_control
from tfrepro.investigations.reduction.draft import Draft
from tfrepro.model import Frame

HEADER = "# /// script\n# ///\n"


def stack(*lines):
    return [Frame("f", "/project/smallest.py", line) for line in lines]


@pytest.mark.parametrize(
    ("source", "failing", "control"),
    [
        ("x = 1\nprint(tf.function(f, jit_compile=True)(x, k=2))\n", [2], "print('eagerly:', f(x, k=2))"),
        (
            "@tf.function\ndef f(x):\n    return x\n\nf(1)\n",
            [5, 3],
            "print('eagerly:', f.python_function(1))",
        ),
        (
            "g = tf.function(f)\n\ndef main():\n    y = g(1)\n\nmain()\n",
            [6, 4],
            "    print('eagerly:', g.python_function(1))",
        ),
    ],
)
def test_it_comes_just_before_the_failing_call(source, failing, control):
    draft = Draft({"smallest.py": source}, {}, HEADER)
    controlled = with_control(draft, stack(*(line + 2 for line in failing)))
    lines = controlled.draft.texts()["smallest.py"].splitlines()
    assert lines.pop(controlled.line - 1) == control
    assert lines == (HEADER + source).splitlines()
    assert controlled.fails_in_control(stack(controlled.line))
    assert not controlled.fails_in_control(stack(controlled.line + 1))


def test_the_scripts_own_eager_call_serves():
    draft = Draft({"smallest.py": "print(f(x))\ntf.function(f)(x)\n"}, {})
    controlled = with_control(draft, stack(2))
    assert (controlled.draft, controlled.line) == (draft, 1)


def test_a_graph_that_keras_builds_gets_none():
    assert with_control(Draft({"smallest.py": "model.fit(x)\n"}, {}), stack(1)) is None
