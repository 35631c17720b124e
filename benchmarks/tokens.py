"""Codes to `dac_3cb` rows, beside the release's own tokenizer on prompt strings.

Ours makes all nine columns. The peer spells each prompt and tokenizes it once, which gives `input_ids` alone.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks.projects import GPT2
from benchmarks.results import Options, Result
from speech_assets.codecs import CodecSpec
from speech_assets.formats.dac_3cb import END, START, Dac3cb
from speech_assets.rows import BATCH_ROWS, Row

WORDS = "the of and to a in that he was it his with as had for you not be her at which on but by all".split()  # noqa: SIM905
FRAMES = (170, 1330)
"""From 2 s to the cap."""


def run(options: Options) -> Iterator[Result]:
    from transformers import AutoTokenizer

    output = Dac3cb(Dac3cb.Recipe(preset="dac_3cb", tokenizer=GPT2), CodecSpec(44100, 512, (1024,) * 3))
    for name, content in output.vocabulary.saved().items():
        (options.scratch / name).write_bytes(content)
    tokenizer = AutoTokenizer.from_pretrained(options.scratch)
    draws = np.random.default_rng(0)
    lengths = draws.integers(*FRAMES, round(BATCH_ROWS * options.scale))
    codes = [draws.integers(1024, size=(3, n), dtype=np.int16) for n in lengths]
    rows = [Row("", text=" ".join(draws.choice(WORDS, n // 30)).upper()) for n in lengths]

    def prompts() -> list[str]:
        spelled = (
            "".join(f"<|c1_{a}|><|c2_{b}|><|c3_{c}|>" for a, b, c in clip.T.tolist()) for clip in codes
        )
        return [f"{row.text}{START}{audio}{END}" for row, audio in zip(rows, spelled, strict=True)]

    ours, table = _rate(lambda: output.tokenize(rows, codes), repeats=10)
    for peer, work in (
        (
            "the tokenizer, a prompt at a time",
            lambda: [tokenizer(prompt)["input_ids"] for prompt in prompts()],
        ),
        ("the tokenizer, in one batch on all threads", lambda: tokenizer(prompts())["input_ids"]),
    ):
        theirs, ids = _rate(work, repeats=2)
        note = "the ids are equal" if ids == table["input_ids"].to_pylist() else "THE IDS DIFFER"
        yield Result("Codes to token rows", ours, "rows/s", peer, theirs, note=note)


def _rate(work: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        made = work()
        times.append(time.perf_counter() - started)
    return len(made) / min(times), made
