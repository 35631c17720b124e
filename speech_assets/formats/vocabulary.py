"""A text tokenizer extended with audio tokens."""

import hashlib
import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from speech_assets.codecs.weights import HubModel, download, read_config
from speech_assets.errors import SpeechAssetsError

PINNED = {
    "Qwen/Qwen3-0.6B": "c1899de289a04d12100db370d81485cdf75e47ca",
    "openai-community/gpt2": "607a30d783dfa663caf39e06633721c8d4cfcd7e",
}
FILES = ("tokenizer.json", "tokenizer_config.json")
ROLES = ("bos_token", "eos_token", "pad_token", "unk_token")
GPT2_END = "<|endoftext|>"
"""GPT-2's files name no end token: transformers has it as a default of the class."""


def locate(name: str) -> tuple[Sequence[str], str]:
    """The files of a tokenizer, and its origin for the card."""
    path = Path(name)
    if path.is_absolute():
        main = path / FILES[0] if path.is_dir() else path
        if not main.is_file():
            raise SpeechAssetsError(f"There is no tokenizer at {path}: {FILES[0]} is not there.")
        return [str(file) for file in (main, main.with_name(FILES[1])) if file.is_file()], "local tokenizer"
    repo, _, revision = name.partition("@")
    model = HubModel(repo, revision or PINNED.get(repo, "main"))
    try:
        found = download(model, [FILES, FILES[:1]])
    except SpeechAssetsError as error:
        cause = str(error.__cause__ or f"it has no {FILES[0]}").strip().splitlines()[0].rstrip(".")
        raise SpeechAssetsError(
            f"Cannot get the tokenizer {repo} from the Hugging Face Hub ({cause}): check the name and your "
            "access, or set `tokenizer` to a local folder or to another, such as openai-community/gpt2."
        ) from error
    return found.files, found.origin


class Vocabulary:
    """A base tokenizer with `added` tokens after its last id. It is parsed only when it is needed."""

    def __init__(self, files: Sequence[str], added: Sequence[str]) -> None:
        self.files = files
        self.added = added

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(b"".join(Path(file).read_bytes() for file in self.files)).hexdigest()

    @cached_property
    def _base(self) -> dict[str, Any]:
        """The base tokenizer's JSON, also when the files are those of an extended one."""
        base, ours = read_config(self.files[0]), set(self.added)
        theirs = [token for token in base.get("added_tokens", []) if token["content"] not in ours]
        return {**base, "added_tokens": theirs, "post_processor": None, "truncation": None, "padding": None}

    @cached_property
    def _plain(self) -> Any:
        """The tokenizer with no added token at all, so that text which spells one stays text."""
        from tokenizers import Tokenizer

        content = json.dumps({**self._base, "added_tokens": []})
        try:
            return Tokenizer.from_str(content)
        except Exception as error:  # the library raises nothing narrower
            raise SpeechAssetsError(f"{self.files[0]} is not a tokenizer: {error}.") from None

    @cached_property
    def _base_added(self) -> dict[str, int]:
        return {token["content"]: token["id"] for token in self._base["added_tokens"]}

    @cached_property
    def base_size(self) -> int:
        """The id of the first added token."""
        return max([self._plain.get_vocab_size() - 1, *self._base_added.values()]) + 1

    @cached_property
    def roles(self) -> dict[str, str]:
        config = read_config(self.files[1]) if len(self.files) > 1 else {}
        named = {role: config[role] for role in ROLES if config.get(role)}
        roles = {
            role: token["content"] if isinstance(token, dict) else token for role, token in named.items()
        }
        if GPT2_END in self._base_added:
            roles.setdefault("eos_token", GPT2_END)
        if "eos_token" in roles:
            roles.setdefault("pad_token", roles["eos_token"])
        return roles

    @cached_property
    def end_id(self) -> int:
        if self.roles.get("eos_token") not in self._base_added:
            raise SpeechAssetsError(f"The tokenizer {self.files[0]} has no end token to pad rows with.")
        return self._base_added[self.roles["eos_token"]]

    @cached_property
    def pad_id(self) -> int:
        return self._base_added.get(self.roles.get("pad_token", ""), 0)

    @cached_property
    def _ordinary(self) -> np.ndarray:
        """Whether each id may stand for text. The last entry answers for all ids out of range."""
        ordinary = np.arange(self.base_size + 1) < self.base_size
        unknown = self.roles.get("unk_token") if self.roles.get("unk_token") != GPT2_END else None
        for token, number in self._base_added.items():
            ordinary[number] = token == unknown or token.isspace()
        return ordinary

    def count_reserved(self, ids: np.ndarray) -> int:
        return int(np.count_nonzero(~self._ordinary[ids.clip(-1, self.base_size)]))

    def encode(self, texts: Sequence[str]) -> list[np.ndarray]:
        encodings = self._plain.encode_batch_fast(texts, add_special_tokens=False)
        return [np.array(encoding.ids, np.int32) for encoding in encodings]

    def decode(self, ids: np.ndarray) -> str:
        return self._plain.decode(ids.tolist())

    def saved(self) -> dict[str, bytes]:
        """The extended tokenizer's files, as `AutoTokenizer` reads them."""
        flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
        ours = [{"id": self.base_size + n, "content": token, **flags} for n, token in enumerate(self.added)]
        tokenizer = {**self._base, "added_tokens": self._base["added_tokens"] + ours}
        config = {"tokenizer_class": "PreTrainedTokenizerFast", **self.roles}
        contents = (json.dumps(tokenizer, ensure_ascii=False), json.dumps(config, indent=2))
        return {name: content.encode() for name, content in zip(FILES, contents, strict=True)}
