"""`decode`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from speech_assets.cli.common import DatasetName, ReleaseId, open_project
from speech_assets.errors import SpeechAssetsError


def decode(
    context: typer.Context,
    dataset: DatasetName,
    sample: Annotated[str, typer.Argument(metavar="ID", help="A kept sample, named as for `why`.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The WAV file; ID.wav if none.")
    ] = None,
    codebooks: Annotated[int | None, typer.Option(help="Decode from this many codebooks only.")] = None,
    release_id: ReleaseId = None,
) -> None:
    """Turn a sample of a release back into a WAV file."""
    from speech_assets.audio.waveform import Waveform
    from speech_assets.audio.write import write_wav
    from speech_assets.lineage.ledger import open_ledger
    from speech_assets.lineage.lookup import look_up
    from speech_assets.release import Release

    store = open_project(context).store(dataset)
    release = Release(store.release_path(store.find(release_id)))
    with open_ledger(store, release.id) as ledger:
        found = look_up(ledger, sample)[0]
    if found["reason"]:
        raise SpeechAssetsError(
            f"{found['id']} was dropped, so there is nothing to decode: {found['detail']}"
        )
    audio = release.decode(release.codes(release.record(found["file"], found["row"])), codebooks)
    output = output or Path(re.sub(r"[^\w-]+", "_", found["id"]) + ".wav")
    write_wav(output, Waveform(audio, release.sample_rate))
    noise = " The weights are untrained, so it is noise." if release.manifest.rehearsal else ""
    print(f"Wrote {output} ({len(audio) / release.sample_rate:.2f} s).{noise}")
