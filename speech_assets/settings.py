"""The building blocks of a recipe's settings."""

import os
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo, model_validator
from pydantic_core import PydanticCustomError

from speech_assets.registry import suggestion


class _Private:
    """Marks a setting that says where or how a build runs, which a release must not depend on or reveal."""


PRIVATE = _Private()


_CREDENTIALS = re.compile(
    r"://[^/@\s]*:[^/@\s]*@|^s3a?://[^/\s]*:\S*@|[?&][\w-]*(sig|signature|token|key|secret|password)=", re.I
)


def resolve(location: str, folder: str) -> str:
    """A location as an absolute path or a URL. Relative paths start from `folder`."""
    if "://" in location:
        if _CREDENTIALS.search(location):  # locations are written into the lineage and into logs
            raise ValueError("a URL may hold no password or token; set credentials in the environment")
        return location.rstrip("/")
    if location.startswith("$"):
        raise ValueError(
            f"`{location}` starts with a variable, and those are not expanded; write the path out"
        )
    if os.name != "nt" and re.match(r"[A-Za-z]:[\\/]", location):
        raise ValueError(f"`{location}` is a Windows path; give the one that it has on this machine")
    location = location.replace("\\", "/")
    return os.path.normpath(os.path.join(folder, os.path.expanduser(location)))  # noqa: PTH111, PTH118


def recipe_folder(info: ValidationInfo) -> str:
    """The folder of the recipe being read, or the working directory for settings made in Python."""
    return (info.context or {}).get("folder") or os.getcwd()  # noqa: PTH109


Location = Annotated[str, AfterValidator(lambda value, info: resolve(value, recipe_folder(info)))]
"""A path or an fsspec URL. Fields that hold one are also marked `PRIVATE`."""


class Settings(BaseModel):
    """Frozen settings that refuse unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                context = {"key": key, "advice": suggestion(str(key), cls.model_fields)}
                raise PydanticCustomError("unknown_key", "unknown setting `{key}`; {advice}", context)
        return values

    def public(self) -> dict[str, Any]:
        """The settings that shape a release, as JSON values."""
        plain = self.model_dump(mode="json", serialize_as_any=True)
        return {
            name: _public(getattr(self, name), plain[name])
            for name, field in type(self).model_fields.items()
            if PRIVATE not in field.metadata and name in plain
        }


def _public(value: Any, plain: Any) -> Any:
    if isinstance(value, Settings):
        return value.public()
    if isinstance(value, tuple | list):
        return [_public(*pair) for pair in zip(value, plain, strict=True)]
    return plain
