"""Finds sources, codecs and formats by name: ours, and those that other packages register."""

import difflib
import pkgutil
from collections.abc import Iterable, Mapping
from typing import Any

from speech_assets.errors import SpeechAssetsError


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest choice, or all of them."""
    known = sorted(choices)
    near = difflib.get_close_matches(word.lower(), known, n=1)
    return f"did you mean `{near[0]}`?" if near else f"choose from {', '.join(known)}."


class Registry:
    """Names mapped to `module:attribute`. Nothing is imported until it is asked for."""

    def __init__(self, noun: str, group: str, built_in: Mapping[str, str]) -> None:
        self.noun = noun
        self.group = group
        self.built_in = built_in

    def targets(self) -> dict[str, str]:
        from importlib.metadata import entry_points

        return {**{point.name: point.value for point in entry_points(group=self.group)}, **self.built_in}

    def load(self, name: str) -> Any:
        target = self.built_in.get(name) or self.targets().get(name)
        if target is None:
            raise SpeechAssetsError(f"There is no {self.noun} `{name}`; {suggestion(name, self.targets())}")
        return pkgutil.resolve_name(target)
