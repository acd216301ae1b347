"""The commands that have no folder of results. Each is the `main` of the module of its name."""

import textwrap

COMMANDS = ("list", "scan", "doctor", "cache")
WIDTH = 80


def field(name: str, text: str, indent: int = 12, margin: int = 2) -> str:
    """Return a name after the margin, and beside it a text that is wrapped at the indent."""
    wrapper = textwrap.TextWrapper(
        width=WIDTH,
        initial_indent=(" " * margin + name).ljust(indent),
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return wrapper.fill(text)
