"""Where a release is pushed to: a dataset repository on the Hugging Face Hub, a folder or an fsspec URL."""

import os
import re
from typing import Any

from pydantic import ValidationInfo, field_validator, model_validator

from speech_assets.settings import Settings, recipe_folder, resolve

HUB = "hf://datasets/"
_NAME = r"\w(?:[\w.-]{0,94}\w)?"
_REPOSITORY = re.compile(f"{_NAME}/{_NAME}", re.ASCII)
_ON_THE_HUB = re.compile(
    r"(?:hf://|hf:|(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/)(?:datasets/)?(.*?)/*", re.IGNORECASE
)


class Target(Settings):
    url: str
    """`hf://datasets/owner/name`, an absolute path or an fsspec URL."""
    private: bool = True
    """Whether a repository on the Hub must be private."""

    @model_validator(mode="before")
    @classmethod
    def _only_a_url(cls, value: Any) -> Any:
        return {"url": value} if isinstance(value, str) else value

    @field_validator("url")
    @classmethod
    def _spelt_one_way(cls, value: str, info: ValidationInfo) -> str:
        value, folder = value.strip(), recipe_folder(info)
        if not value:
            raise ValueError("a target is a repository's `owner/name`, a folder or a URL")
        if on_the_hub := _ON_THE_HUB.fullmatch(value):
            if not _REPOSITORY.fullmatch(on_the_hub[1]):
                raise ValueError(f"`{value}` is not a dataset repository such as {HUB}owner/name")
            return HUB + on_the_hub[1]
        if _REPOSITORY.fullmatch(value) and not os.path.isdir(resolve(value.split("/")[0], folder)):  # noqa: PTH112
            return HUB + value
        return resolve(value.removeprefix("file://"), folder)

    @property
    def repository(self) -> str | None:
        """`owner/name`, if the target is on the Hub."""
        return self.url.removeprefix(HUB) if self.url.startswith(HUB) else None
