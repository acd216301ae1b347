"""Small pieces of sentences."""

from collections.abc import Sequence


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def listed(words: Sequence[str]) -> str:
    """Join one or more words, as in "a, b and c"."""
    if len(words) == 1:
        return words[0]
    return f"{', '.join(words[:-1])} and {words[-1]}"


def number_of_attempts(number: int) -> str:
    return "1 attempt" if number == 1 else f"{number} attempts"
