"""Whose a trouble is. The rules only read what is stored, and the first that fits decides."""

from pathlib import Path

from tfrepro import store
from tfrepro.diagnosis import OwnCode
from tfrepro.investigations.blame.clues import Clues, gather
from tfrepro.investigations.blame.rules import assign
from tfrepro.model import Blame, TroubledCase


def blame_of(folder: Path, troubled: TroubledCase) -> Blame:
    """Judge a case of the run in a folder, with the answers that the case holds."""
    witness = troubled.witness
    code = OwnCode(witness.case.workload, *store.load_sources(folder, witness))
    folders = {folder, *filter(store.holds_run, store.answered(folder))}
    stored = [record for each in folders for record in store.load(each).records]
    return assign(gather(troubled, code, stored))
