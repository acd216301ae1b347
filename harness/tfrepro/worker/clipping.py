"""Shorten a message between its words. Secrets are removed later, and a part of one would not be known."""

import string

_OF_A_WORD = string.ascii_letters + string.digits + string.punctuation


def start_of(text: str, most: int) -> str:
    """Return the whole words among the first `most` characters."""
    if len(text) <= most or text[most] not in _OF_A_WORD:
        return text[:most]
    return text[:most].rstrip(_OF_A_WORD).rstrip()


def end_of(text: str, most: int) -> str:
    """Return the whole words among the last `most` characters."""
    return start_of(text[::-1], most)[::-1]
