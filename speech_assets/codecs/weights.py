"""Finds a codec's weights on this machine or on the Hugging Face Hub. Nothing here imports torch."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from speech_assets.codecs.base import CodecConfig, Weights
from speech_assets.errors import SpeechAssetsError

UNTRAINED = Weights(files=(), origin="untrained")
LARGEST_CONFIG_BYTES = 256 << 20
"""A tokenizer's JSON is read as one, and the largest have tens of megabytes."""
LOCAL = "local checkpoint"
PRE_ENCODED = "pre-encoded"
"""The origin of the weights where a corpus came as latents, so that no model was run."""

Model = TypeVar("Model")


@dataclass(frozen=True)
class HubModel:
    """A repository on the Hub."""

    repo: str
    revision: str = "main"


def choose_model(config: CodecConfig, models: Mapping[str, Model]) -> Model:
    """The entry that `config.model` names. The first is the default."""
    name = next(iter(models)) if config.model is None else config.model.lower()
    if name not in models:
        raise SpeechAssetsError(
            f"The {config.name} codec has no model {config.model!r}: choose from {', '.join(models)}."
        )
    return models[name]


def kept_codebooks(config: CodecConfig, available: int) -> int:
    """How many of a model's codebooks the recipe keeps."""
    if config.codebooks is not None and not 1 <= config.codebooks <= available:
        raise SpeechAssetsError(
            f"This {config.name} model has {available} codebooks, so {config.codebooks} cannot be kept."
        )
    return config.codebooks or available


def locate_weights(choice: str, published: HubModel, layouts: Sequence[Sequence[str]]) -> Weights:
    """The weights that a recipe's `weights` setting means.

    A layout lists the files of a folder or repository. The first layout that is all there is taken.
    """
    if choice == "untrained":
        return UNTRAINED
    if choice == "published":
        return download(published, layouts)
    path = Path(choice)
    if path.is_absolute() or path.exists():
        return _local(path.absolute(), layouts)
    repo, _, revision = choice.partition("@")
    pinned = published.revision if repo == published.repo else "main"
    return download(HubModel(repo, revision or pinned), layouts)


def download(model: HubModel, layouts: Sequence[Sequence[str]]) -> Weights:
    """A repository's files, from the cache if they are there, so that a branch stays at its first commit."""
    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.errors import LocalEntryNotFoundError

    try:
        for layout in layouts:
            cached = [try_to_load_from_cache(model.repo, name, revision=model.revision) for name in layout]
            if all(isinstance(file, str) for file in cached):
                return _from_snapshot(model, layout, [str(file) for file in cached])
        return _fetch(model, layouts)
    except SpeechAssetsError:
        raise
    except Exception as error:  # the Hub's client raises its own, its HTTP library's and the system's errors
        # This error of the client's blames the connection whatever its cause, a refusal included.
        fault = (error.__cause__ or error) if isinstance(error, LocalEntryNotFoundError) else error
        cause = (str(fault).strip() or type(fault).__name__).splitlines()[0].rstrip(".")
        raise SpeechAssetsError(
            f"Cannot get the weights {model.repo}@{model.revision} from the Hugging Face Hub ({cause}): "
            "check the name and your access, or set `weights` to a local checkpoint or to `untrained`."
        ) from fault


def cause_of(error: SpeechAssetsError) -> str:
    """What a failed download says, without its advice and its full stop."""
    return re.split(r"[:.] [Cc]heck the name", str(error))[0].rstrip(".")


def read_config(file: str) -> dict[str, Any]:
    """A model's `config.json`."""
    if Path(file).stat().st_size > LARGEST_CONFIG_BYTES:
        raise SpeechAssetsError(f"{file} is larger than the limit of {LARGEST_CONFIG_BYTES:,} bytes.")
    try:
        config = json.loads(Path(file).read_bytes())
    except (ValueError, RecursionError) as error:
        raise SpeechAssetsError(f"{file} is not valid JSON: {error}.") from error
    if not isinstance(config, dict):
        raise SpeechAssetsError(f"{file} does not hold a model's configuration.")
    return config


def _fetch(model: HubModel, layouts: Sequence[Sequence[str]]) -> Weights:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    for layout in layouts:
        try:
            files = [hf_hub_download(model.repo, name, revision=model.revision) for name in layout]
        except RemoteEntryNotFoundError:
            continue
        return _from_snapshot(model, layout, files)
    raise SpeechAssetsError(
        f"Cannot get the weights {model.repo}@{model.revision}: the Hugging Face Hub offers no "
        f"{_spelled(layouts)} there."
    )


def _from_snapshot(model: HubModel, layout: Sequence[str], files: Sequence[str]) -> Weights:
    commit = Path(files[0]).parents[layout[0].count("/")].name
    return Weights(tuple(files), f"{model.repo}@{commit}")


def _local(path: Path, layouts: Sequence[Sequence[str]]) -> Weights:
    if not path.exists():
        raise SpeechAssetsError(f"There are no weights at {path}: no such file or folder.")
    folder = path if path.is_dir() else path.parent
    for layout in layouts:
        files = [folder / name for name in layout]
        if (path == folder or path in files) and all(file.is_file() for file in files):
            return Weights(tuple(map(str, files)), LOCAL)
    if path == folder:
        raise SpeechAssetsError(f"The weights folder {path} holds no {_spelled(layouts)}.")
    return Weights((str(path),), LOCAL)


def _spelled(layouts: Sequence[Sequence[str]]) -> str:
    return " or ".join(" with ".join(layout) for layout in layouts)
