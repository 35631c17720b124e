"""Reads `speech_assets.yaml`. A mistake in it is reported with its line."""

import os
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import yaml
from pydantic import Field, ValidationError

from speech_assets.errors import SpeechAssetsError
from speech_assets.registry import suggestion
from speech_assets.settings import Location, Settings, resolve

if TYPE_CHECKING:
    from filelock import FileLock

    from speech_assets.recipe import Recipe
    from speech_assets.store.datasets import DatasetStore
    from speech_assets.store.index import Index

RECIPE_FILE = "speech_assets.yaml"
PROJECT_VARIABLE = "SPEECH_ASSETS_PROJECT"
STATE_VARIABLE = "SPEECH_ASSETS_STATE"
LARGEST_RECIPE_BYTES = 1 << 20
MOST_RECIPE_VALUES = 1_000_000
DATASET_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")

S = TypeVar("S", bound=Settings)


class ProjectSettings(Settings):
    data_dir: Location | None = None
    report_port: int | None = Field(None, ge=1, le=65535)
    """Where the UI serves reports. None is a port that follows from the project's folder."""
    datasets: dict[str, dict[str, Any]]


class Project:
    """A folder with a recipe file. A dataset's recipe is checked when it is first asked for."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self.folder = Path(folder or os.environ.get(PROJECT_VARIABLE) or ".").resolve()
        self.file = self.folder / RECIPE_FILE
        self._tree, values = self._parse()
        self.settings = self._validate(ProjectSettings, values, ())
        self.data_dir = self.settings.data_dir or resolve("data", str(self.folder))
        self.state_dir = self.folder / os.environ.get(STATE_VARIABLE, ".speech_assets")
        """What belongs to this machine: Dagster's history, locks, and indexes that can be made again."""
        self.dagster_home = os.environ.get("DAGSTER_HOME") or str(self.folder)
        self.names = list(self.settings.datasets)
        for name in self.names:
            if not DATASET_NAME.fullmatch(name) or name.lower() == "cache":
                advice = "a dataset's name is letters, digits and underscores, and is not `cache`"
                raise self._mistake(("datasets", name), advice)

    def recipe(self, name: str) -> "Recipe":
        from speech_assets.formats import FORMATS

        place = ("datasets", self._known(name))
        values = self.settings.datasets[name]
        if not isinstance(values.get("preset"), str):
            near = [key for key in values if suggestion(key, ["preset", "source"]).endswith("`preset`?")]
            advice = f"unknown setting `{near[0]}`; did you mean `preset`?" if near else "it needs a `preset`"
            raise self._mistake((*place, *near[:1]), advice)
        try:
            model = FORMATS.load(values["preset"]).Recipe
        except SpeechAssetsError as error:
            raise self._mistake((*place, "preset"), str(error)) from None
        recipe = self._validate(model, values, place)
        if not recipe.source:
            raise self._mistake(place, "it needs a `source`")
        return recipe

    @cached_property
    def index(self) -> "Index":
        from speech_assets.store.index import Index

        return Index(self.state_dir / "index.sqlite")

    def exclusive(self) -> "FileLock":
        """One stage of a project works at a time on a machine, since each takes all of its cores."""
        from filelock import FileLock

        return FileLock(self.state_dir / "work.lock", is_singleton=True)

    def reports(self, name: str) -> Path:
        """Where the UI keeps a dataset's last report, which has words and audio of its samples."""
        return self.state_dir / "reports" / name

    def store(self, name: str) -> "DatasetStore":
        from speech_assets.store.datasets import DatasetStore
        from speech_assets.store.files import location

        return DatasetStore(location(self.data_dir) / self._known(name))

    def _known(self, name: str) -> str:
        if name not in self.names:
            advice = suggestion(name, self.names) if self.names else "it lists none."
            raise SpeechAssetsError(f"{self.file} has no dataset `{name}`; {advice}")
        return name

    def _parse(self) -> tuple[yaml.Node | None, Any]:
        if not self.file.is_file():
            raise SpeechAssetsError(
                f"There is no {RECIPE_FILE} in {self.folder}; name a project with -C, or run `init`."
            )
        if self.file.stat().st_size > LARGEST_RECIPE_BYTES:
            raise SpeechAssetsError(f"{self.file} is larger than the limit of 1 MiB.")
        try:
            loader = _Loader(self.file.read_bytes())
            tree = loader.get_single_node()
            if tree and _count_values(tree, {}) > MOST_RECIPE_VALUES:
                raise ValueError(f"its aliases make more than the limit of {MOST_RECIPE_VALUES:,} values")
            return tree, loader.construct_document(tree) if tree else {}
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise SpeechAssetsError(f"{self.file}:{line}: this is not valid YAML: {error.problem}.") from None
        except (yaml.YAMLError, ValueError) as error:
            raise SpeechAssetsError(f"{self.file} cannot be read: {str(error).splitlines()[0]}.") from None
        except RecursionError:
            raise SpeechAssetsError(f"{self.file} is nested too deeply to be a recipe.") from None

    def _validate(self, model: type[S], values: Any, place: tuple[str, ...]) -> S:
        try:
            return model.model_validate(values, context={"folder": str(self.folder)})
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            keys = (*place, *first["loc"])
            if first["type"] == "unknown_key":
                raise self._mistake((*keys, first["ctx"]["key"]), first["msg"]) from None
            missing = f"it needs `{keys[-1]}`" if first["type"] == "missing" else None
            raise self._mistake(keys, missing or first["msg"].removeprefix("Value error, ")) from None

    def _mistake(self, keys: Sequence[str | int], message: str) -> SpeechAssetsError:
        """An error at the deepest of `keys` that the file has. Pydantic's paths hold other steps too."""
        node, line, found = self._tree, 0, []
        for key in keys:
            if isinstance(node, yaml.SequenceNode) and isinstance(key, int) and key < len(node.value):
                node = node.value[key]
                line = node.start_mark.line
            elif isinstance(node, yaml.MappingNode):
                for name, value in node.value:
                    if name.value == str(key):
                        node, line = value, name.start_mark.line
                        found.append(name.value)
        where = f" {'.'.join(found)}:" if found else ""
        end = "" if message.endswith((".", "?")) else "."
        return SpeechAssetsError(f"{self.file}:{line + 1}:{where} {message}{end}")


def _count_values(node: yaml.Node, counted: dict[yaml.Node, int]) -> int:
    """With each alias written out, as checking the settings would."""
    if node not in counted:
        inner = [] if isinstance(node, yaml.ScalarNode) else node.value
        parts = [part for pair in inner for part in pair] if isinstance(node, yaml.MappingNode) else inner
        counted[node] = 1 + sum(_count_values(part, counted) for part in parts)
    return counted[node]


class _Loader(yaml.SafeLoader):
    """YAML would let the second of two equal keys win, and read Norwegian `no` as false and `010` as 8."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, value in node.value:
            if key.value in ("one_of", "language"):
                for word in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    word.tag = "tag:yaml.org,2002:str" if word.tag.endswith((":bool", ":int")) else word.tag
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"`{key.value}` is set twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return node

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        if len(node.value) > 10_000:  # merges of merges grow exponentially
            raise yaml.MarkedYAMLError(problem="a mapping has over 10,000 keys", problem_mark=node.start_mark)
