"""How much disk a build needs, and the refusal of one that clearly cannot fit."""

import shutil
from collections.abc import Sequence

from speech_assets.errors import SpeechAssetsError
from speech_assets.stages.dataset import Dataset
from speech_assets.stages.encoded import encoding_cache
from speech_assets.stages.layouts import layout_of
from speech_assets.stages.scan import Partition
from speech_assets.stages.survey import Survey, survey
from speech_assets.store import files
from speech_assets.wording import size

MOST_BYTES_AN_INPUT = {"codes": 1 << 20, "latents": 1 << 22}
"""More than ordinary corpora need. With this much free, nothing is measured."""
LEDGER_BYTES = 200
"""What any input adds to the listing, the intermediate files and the ledger."""
CLEARLY = 1.5
"""The need comes from a small sample and random codes, so it must exceed the room by this factor."""
SURVEYED = 200
WEIGHED = 64


def free_bytes(dataset: Dataset) -> int | None:
    """None on an object store."""
    return shutil.disk_usage(dataset.work.folder).free if files.is_local(dataset.work.folder) else None


def needed_bytes(dataset: Dataset, found: Survey) -> int:
    """The cache, the intermediate files and the release, for the inputs that a survey stands for."""
    kept = [(row, weight) for row, weight in zip(found.rows, found.weights, strict=True) if row.kept]
    n_bytes = LEDGER_BYTES * sum(found.weights)
    if kept:
        rows = [row for row, _ in kept[:WEIGHED]]
        frames = sum((row.n_frames or 0) * weight for row, weight in kept)
        times = frames / sum(row.n_frames or 0 for row in rows)
        n_bytes += layout_of(dataset.format_class).footprint(dataset, rows, times)
    return round(n_bytes)


def require_room(dataset: Dataset, pending: Sequence[Partition]) -> None:
    free, most = (
        free_bytes(dataset),
        MOST_BYTES_AN_INPUT["codes" if dataset.spec.codebook_sizes else "latents"],
    )
    n_inputs = sum(partition.weight for partition in pending) * (256 if dataset.pre_encoded else 1)
    if free is None or n_inputs * most < free:
        return
    with dataset.exclusive():
        found = survey(dataset, pending, SURVEYED, budget_s=10)
        # What is encoded already mostly has its files too, and a rebuild that gives the same bytes adds none.
        held = encoding_cache(dataset).locate(row.clip_key for row in found.rows if row.audio_hash)
        released = dataset.store.latest() is not None
        weights = [
            0.0 if (row.clip_key in held if row.audio_hash else released) else weight
            for row, weight in zip(found.rows, found.weights, strict=True)
        ]
        needed = needed_bytes(dataset, found._replace(weights=weights))
    if needed > CLEARLY * free:
        raise SpeechAssetsError(
            f"The build needs about {size(needed)}, and the disk of {dataset.project.data_dir} has "
            f"{size(free)} free. Make room, perhaps with `speech-assets gc`, or choose another `data_dir`."
        )
