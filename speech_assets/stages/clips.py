"""Finds the audio of rows, whether it lies in the corpus or was synthesized into the cache."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

from speech_assets.audio.synthesis import Synthesizer
from speech_assets.rows import Row
from speech_assets.sample import Audio, Drop
from speech_assets.stages import tasks
from speech_assets.stages.dataset import Dataset
from speech_assets.store.cache import Cache
from speech_assets.store.files import fingerprint

T = TypeVar("T")
Request = tuple[Synthesizer, str, str, str]
"""The synthesizer, the cache key, the text and the voice."""


class SpeechLost(Exception):
    """Stored speech that a row names is no longer in the cache."""


def cached(
    cache: Cache, wanted: Mapping[str, T], compute: Callable[[dict[str, T]], Iterable[tuple[str, bytes]]]
) -> dict[str, bytes]:
    """Every key's value. `compute` is given what the cache lacks, and its results are kept as they come."""
    found = dict(cache.read(wanted))
    if missing := {key: item for key, item in wanted.items() if key not in found}:
        with cache.writing():
            for key, value in compute(missing):
                cache.put(key, value)
                found[key] = value
    return found


def speech_cache(dataset: Dataset) -> Cache:
    return dataset.cache("speech", None)


def synthesize(dataset: Dataset, synthesizer: Synthesizer, rows: Sequence[Row]) -> None:
    """Gives each row stored speech, or drops it. A text is spoken once in each voice."""
    voices = {name: synthesizer.identity(name) for name in synthesizer.voice_names}
    requests: dict[str, Request] = {}
    for row in rows:
        voice = synthesizer.voice_for(row.id, row.text)
        row.voice, row.speech_key = f"{synthesizer.engine}/{voice}", fingerprint(voices[voice], row.text)
        requests[row.speech_key] = synthesizer, row.speech_key, row.text, voice
    cache, refused = speech_cache(dataset), {}
    stored = cache.locate(requests)
    with cache.writing():
        for (_, key, *_), speech in _speak(dataset, [r for key, r in requests.items() if key not in stored]):
            if isinstance(speech, Drop):
                refused[key] = speech
            else:
                cache.put(key, speech)
    for row in rows:
        if row.speech_key in refused:
            row.drop("raw_audio", refused[row.speech_key])
            row.speech_key = None


def _speak(dataset: Dataset, requests: list[Request]) -> Iterator[tuple[Request, bytes | Drop]]:
    if not requests:
        return
    dataset.progress.note("synthesizing")
    synthesizer = requests[0][0]
    synthesizer.prepare()
    if synthesizer.concurrency is None:
        yield from dataset.workers.on_cpu(tasks.speak, requests)
        return
    threads, failure = ThreadPoolExecutor(synthesizer.concurrency), None
    try:
        futures = {threads.submit(tasks.speak, request, "cpu"): request for request in requests}
        for future in as_completed(futures):
            if future.cancelled():
                continue
            if error := future.exception():  # ask for no more, but keep the answers that are on their way
                failure = failure or error
                for waiting in futures:
                    waiting.cancel()
            else:
                yield futures.pop(future), future.result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
    if failure:
        raise failure


def locate_audio(speech: Cache, rows: Sequence[Row]) -> list[Audio]:
    stored = speech.locate(row.speech_key for row in rows if row.speech_key)
    found = []
    for row in rows:
        audio = Audio(stored[row.speech_key]) if row.speech_key in stored else row.source_audio()
        if audio is None:
            raise SpeechLost(row.id)
        found.append(audio)
    return found


def to_clips(speech: Cache, rows: Sequence[Row]) -> list[tasks.Clip]:
    """The clips of rows that have been measured."""
    return [
        tasks.Clip(
            row.clip_key,
            audio,
            row.audio_hash or "",
            row.trim_start or 0,
            row.trim_end or 0,
            row.duration_s or 0,
        )
        for row, audio in zip(rows, locate_audio(speech, rows), strict=True)
    ]
