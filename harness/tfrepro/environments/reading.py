"""Read a requirements file from a disk, a pipe or a server, up to a bound."""

from pathlib import Path

from tfrepro.environments import urls
from tfrepro.model import UsageError

_CHUNK = 2**16


def read(file: Path | str, enough: int) -> bytes:
    """Return the content of a path or URL, or more than `enough` bytes of its start.

    Raises UsageError, and CannotRunError if a server cannot be reached.
    """
    if isinstance(file, str):
        return _download(file, enough)
    try:
        with file.open("rb") as stream:
            return stream.read(enough + 1)
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None


def _download(url: str, enough: int) -> bytes:
    response = urls.get(url, stream=True)
    if response is None:
        raise UsageError(f"{urls.redact(url)} does not exist")
    data = bytearray()
    with response, urls.reaching(url):
        for chunk in response.iter_content(_CHUNK):
            data += chunk
            if len(data) > enough:
                break
    return bytes(data)
