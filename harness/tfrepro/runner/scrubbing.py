"""Learn from a finished attempt which secrets it may have printed."""

from collections.abc import Callable
from pathlib import Path

from tfrepro.model import Workload, secret_values
from tfrepro.scrubbing import secrets_of_files
from tfrepro.store import Store
from tfrepro.supervisor import Supervised


def secret_remover(store: Store, folder: Path, workload: Workload, seen: Supervised) -> Callable[[str], str]:
    """Return a function that removes the attempt's secrets from a text.

    The store removes the same ones from the files in `folder` when the attempt is committed.
    """
    scrubber = store.scrubber_of(folder)
    scrubber.learn_given(secret_values(seen.variables))
    for source in seen.code.files.values():
        scrubber.learn_from_source(source)
    root = Path(workload.root or Path(workload.path).parent)
    scrubber.learn_secrets(secrets_of_files(root / name for name in seen.evidence.reads))
    scrubber.learn_secrets(secrets_of_files(map(Path, seen.reads_elsewhere)))
    return scrubber.text
