"""The models other than codecs that a recipe names, each by a Hub id or a path."""

import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import xxhash
from pydantic import AfterValidator, StringConstraints, ValidationInfo

from speech_assets.blobs import open_file, stamp
from speech_assets.codecs.base import Weights
from speech_assets.codecs.weights import LOCAL, HubModel, cause_of, download, locate_weights
from speech_assets.errors import SpeechAssetsError
from speech_assets.settings import recipe_folder, resolve


def _path_or_hub_id(value: str, info: ValidationInfo) -> str:
    path = resolve(value, recipe_folder(info))
    return path if value.startswith((".", "~", "/")) or Path(path).exists() else value


ModelName = Annotated[str, StringConstraints(min_length=1), AfterValidator(_path_or_hub_id)]
"""A Hub `id[@revision]`, or a folder, which becomes an absolute path."""


def shown(name: str) -> str:
    """A model's name as a release may give it."""
    return LOCAL if Path(name).is_absolute() else name


def locate(name: str, layouts: Sequence[Sequence[str]], setting: str) -> Weights:
    """A model's files, downloaded if need be. An error names the `setting` that would mend it."""
    repo, _, revision = name.partition("@")
    model = HubModel(repo, revision or "main")
    if Path(name).is_absolute():
        if not Path(name).is_dir():
            raise SpeechAssetsError(f"{setting}: there is no folder {name}.")
        return locate_weights(name, model, layouts)
    try:
        return download(model, layouts)
    except SpeechAssetsError as error:
        raise SpeechAssetsError(
            f"{cause_of(error)}. Check the name and your access, or set `{setting}` to a local copy."
        ) from error


def version_of(weights: Weights) -> str:
    """What tells these weights from any others: a commit on the Hub, or else their content."""
    return digest(*weights.files) if weights.origin == LOCAL else weights.origin


def stamps(*files: str) -> tuple[str | None, ...]:
    """A key for anything remembered about files: it changes when they do."""
    return tuple(map(stamp, files))


def digest(*files: str) -> str:
    """A digest of the files' content. A process reads unchanged files once."""
    return _digest(files, stamps(*files))


@functools.cache
def _digest(files: tuple[str, ...], stamped: object) -> str:
    whole = xxhash.xxh3_128()
    for name in files:
        with open_file(name) as file:
            whole.update(hashlib.file_digest(file, xxhash.xxh3_128).digest())  # type: ignore[call-overload]
    return whole.hexdigest()
