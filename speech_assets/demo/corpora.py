"""Makes the demo's corpora. All are synthetic, and the same machine always makes the same bytes."""

import io
import json
import os
import random
from collections.abc import Sequence
from pathlib import Path

import av
import numpy as np

from speech_assets.audio.resample import resample
from speech_assets.audio.synthesis import Piper
from speech_assets.audio.waveform import Waveform
from speech_assets.audio.write import to_flac
from speech_assets.demo.pictures import write_download
from speech_assets.scoring.names import ATTRIBUTES, EMOTIONS, QUALITIES

NOTICE = """\
Synthetic data, made by `speech-assets demo`. It has the layout of {corpus} and none of its content.
Piper speaks the sentences, a program draws the pictures, and votes and scores are made up.
Some samples are damaged on purpose, to show how drops are recorded.
"""

PIPER = Piper(voices=("en_US-ljspeech-medium", "en_US-john-medium"))
# A speaker is a voice and a playback speed, which moves its pitch.
_SPEAKERS = {
    "90001": ("en_US-ljspeech-medium", 1.0),
    "90002": ("en_US-john-medium", 1.0),
    "90003": ("en_US-john-medium", 1.18),
}

# A chapter's lines, each with the emotion that its made-up scores will show, if any.
_CHAPTERS: dict[tuple[str, str, str], list[tuple[str, str | None]]] = {
    ("train-clean-100", "90001", "1"): [
        ("The ferry left at dawn.", None),
        ("What a funny little dog!", "Amusement"),
        ("She never came home.", "Sadness"),
        ("The lamp was still warm.", None),
    ],
    ("train-clean-100", "90002", "2"): [
        ("Get out of my garden!", "Anger"),
        ("Rain fell on the old mill.", None),
        ("Tell me how it works.", "Interest"),
        ("We counted the sheep twice.", None),
    ],
    ("dev-clean", "90003", "3"): [
        ("Thank you for the bread.", "Thankfulness_Gratitude"),
        ("The road bends north here.", None),
        ("He laughed until he cried.", "Amusement"),
        ("Winter came early that year.", None),
    ],
}
_LONG_LINE = (
    "The keeper of the lighthouse climbed the stairs each evening with a can of oil in one hand and a book "
    "in the other. He trimmed the wick, polished the great lens, and wrote down the name of every ship "
    "that passed the rocks before midnight. Then he sat by the window and read until the gulls began to call."
)

# Split, speaker, sentence, up votes, down votes.
_SENTENCES = [
    ("train", "90001", "The market opens on Friday.", 3, 0),
    ("train", "90001", '"Is this seat taken?"', 4, 0),
    ("train", "90001", "My sister repairs old clocks", 3, 0),
    ("train", "90001", "Two rivers meet below the town.", 5, 0),
    ("train", "90001", "Please close the gate behind you.", 3, 0),
    ("train", "90001", "Too few people voted for this.", 2, 0),
    ("train", "90001", "Somebody voted against this one.", 3, 1),
    ("train", "90001", "This recording is an empty file.", 3, 0),
    ("dev", "90003", "The soup needs more salt.", 3, 0),
    ("test", "90002", "A fox crossed the frozen field.", 4, 0),
]
_EMPTY_FILE = 7
_COLUMNS = ("client_id", "path", "sentence", "up_votes", "down_votes", "age", "gender", "accents", "locale")

_SIGNED = {"Gender", "Soft_vs._Harsh", "Submissive_vs._Dominant", "Valence", "Warm_vs._Cold"}


def make_corpora(folder: str | os.PathLike[str]) -> None:
    """Writes `LibriSpeech/`, `scores.jsonl` for its clips, `common_voice/en/` and `cc3m/` in a folder."""
    root = Path(folder)
    PIPER.prepare()
    _write_scores(root / "scores.jsonl", _librispeech(_marked(root / "LibriSpeech", "LibriSpeech")))
    _common_voice(_marked(root / "common_voice" / "en", "Common Voice"))
    write_download(_marked(root / "cc3m", "img2dataset's download of CC3M"))


def _marked(folder: Path, corpus: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "README.md").write_text(NOTICE.format(corpus=corpus), encoding="utf-8")
    return folder


def _say(text: str, speaker: str, rate: int) -> Waveform:
    voice, playback = _SPEAKERS[speaker]
    speech = PIPER.speak(text, voice)
    return Waveform(resample(Waveform(0.7 * speech.samples, round(speech.rate * playback)), rate), rate)


def _write_lines(file: Path, lines: Sequence[str]) -> None:
    file.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8", newline="\n")


def _librispeech(root: Path) -> dict[str, str | None]:
    """Returns each sample's id and emotion."""

    def flac(text: str, speaker: str) -> bytes:
        return to_flac(_say(text, speaker, 16_000))

    chapters: list[list[tuple[str, str | None, bytes | None]]] = [
        [(text, emotion, flac(text, speaker)) for text, emotion in lines]
        for (_, speaker, _), lines in _CHAPTERS.items()
    ]
    first, second, _ = chapters
    cut_off = flac("This file was cut off in the middle.", "90002")
    first.append((_LONG_LINE, None, flac(_LONG_LINE, "90001")))
    first.append(first[0])  # the same audio under another id
    second.append(("This file was cut off in the middle.", None, cut_off[: len(cut_off) // 2]))
    second.append(("Nobody recorded this line.", None, None))

    emotions = {}
    for (subset, speaker, chapter), clips in zip(_CHAPTERS, chapters, strict=True):
        folder = root / subset / speaker / chapter
        folder.mkdir(parents=True, exist_ok=True)
        lines = []
        for number, (text, emotion, audio) in enumerate(clips):
            sample_id = f"{speaker}-{chapter}-{number:04}"
            emotions[sample_id] = emotion
            lines.append(f"{sample_id} {text.upper().translate(str.maketrans('', '', '.,!?'))}")
            if audio is not None:
                (folder / f"{sample_id}.flac").write_bytes(audio)
        _write_lines(folder / f"{speaker}-{chapter}.trans.txt", lines)
    return emotions


def _write_scores(file: Path, emotions: dict[str, str | None]) -> None:
    rows = []
    for sample_id, strong in emotions.items():
        draw = random.Random(sample_id).uniform
        scores = {
            **{name: draw(2.7, 3.9) if name == strong else draw(0, 1.2) for name in EMOTIONS},
            **{name: draw(-1.5, 1.5) if name in _SIGNED else draw(0.5, 3.5) for name in ATTRIBUTES},
            **{name: draw(2.5, 4) for name in QUALITIES},
        }
        caption = "Synthetic scores: seeded random numbers that say nothing about the audio."
        rounded = {name: round(score, 3) for name, score in scores.items()}
        rows.append(json.dumps({"id": sample_id, "caption": caption, **rounded}))
    _write_lines(file, rows)


def _common_voice(root: Path) -> None:
    (root / "clips").mkdir(exist_ok=True)
    tables = {name: ["\t".join(_COLUMNS)] for name in ("train", "dev", "test", "validated")}
    for index, (split, speaker, sentence, up_votes, down_votes) in enumerate(_SENTENCES):
        name = f"common_voice_en_{index + 1}.mp3"
        audio = b"" if index == _EMPTY_FILE else _to_mp3(_say(sentence, speaker, 48_000))
        (root / "clips" / name).write_bytes(audio)
        for table in (split, "validated"):
            tables[table].append(
                f"synthetic_{speaker}\t{name}\t{sentence}\t{up_votes}\t{down_votes}\t\t\t\ten"
            )
    for table, lines in tables.items():
        _write_lines(root / f"{table}.tsv", lines)


def _to_mp3(speech: Waveform) -> bytes:
    """With the pause before and after it that a contributor leaves, for trimming to remove."""
    samples = np.pad(speech.samples, speech.rate // 2)
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp3", container_options={"fflags": "+bitexact"}) as container:
        stream = container.add_stream("mp3", rate=speech.rate, layout="mono", format="fltp", bit_rate=64_000)
        frame = av.AudioFrame.from_ndarray(samples[None], format="fltp", layout="mono")
        frame.sample_rate, frame.pts = speech.rate, 0
        container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return buffer.getvalue()
