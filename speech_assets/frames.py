"""`why` and `drops` for Python programs, as pandas frames."""

import os
from collections.abc import Iterable

import pandas as pd

from speech_assets.lineage.drops import dropped
from speech_assets.lineage.ledger import open_ledger
from speech_assets.lineage.story import RELEASES_TOLD, story
from speech_assets.project import Project

Wanted = str | Iterable[str] | None


def why(
    dataset: str,
    sample: str,
    *,
    release: str | None = None,
    history: int = RELEASES_TOLD,
    project: str | os.PathLike[str] | None = None,
) -> pd.DataFrame:
    """What became of a sample, named by its id, its file or `split:row`: a row an input with that id."""
    with open_ledger(Project(project).store(dataset), release) as ledger:
        told = story(ledger, sample, history)
    namesakes = told.pop("namesakes")
    return pd.DataFrame([told, *({**other, "history": told["history"]} for other in namesakes)])


def drops(
    dataset: str,
    *,
    reason: Wanted = None,
    stage: Wanted = None,
    speaker: Wanted = None,
    partition: Wanted = None,
    release: str | None = None,
    project: str | os.PathLike[str] | None = None,
) -> pd.DataFrame:
    """A row for each dropped input. Each filter takes one value or several."""
    filters = {"reason": reason, "stage": stage, "speaker": speaker, "partition": partition}
    with open_ledger(Project(project).store(dataset), release) as ledger:
        return ledger.db.execute(ledger.query(dropped(ledger, filters))).df()
