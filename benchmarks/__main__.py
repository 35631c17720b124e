"""Runs benchmarks and prints each result beside its peer's. Leave the machine idle meanwhile."""

import argparse
import dataclasses
import importlib
import json
import sys
import tempfile
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.results import Options, Result
from speech_assets.errors import SpeechAssetsError

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "data" / "librispeech"
TARGETS = {
    "dac": "codecs:dac",
    "dacvae": "codecs:dacvae",
    "encodec": "codecs:encodec",
    "dualcodec": "codecs:dualcodec",
    "tokens": "tokens:run",
    "routing": "routing:run",
    "build": "build:run",
    "refresh": "refresh:run",
    "why": "lineage:run",
}
"""The headline comparisons, which run when none is named."""
OTHERS = {
    "long-clip": "codecs:long_clip",
    "gpu": "gpu:run",
    "routing-growth": "routing:growth",
    "commands": "commands:run",
    "ledger": "lineage:commands",
    "interfaces": "interfaces:run",
}


def cells(result: Result) -> list[str]:
    ratio = result.ours / result.theirs if result.theirs else None
    wording = {"faster": "{:.2f}×", "within": "within {:.1f}×", "share": "{:.0%}"}[result.ratio]
    return [
        result.work,
        f"{result.ours:,.2f} {result.unit}",
        result.peer,
        f"{result.theirs:,.2f}" if result.theirs else "",
        wording.format(ratio) if ratio else "",
        f"{result.peak_bytes / 1e9:.2f}" if result.peak_bytes else "",
        result.note,
    ]


def main() -> None:
    known = TARGETS | OTHERS
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    parser.add_argument("--corpus", type=Path, default=CORPUS, help="a folder of audio files")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the size of each input")
    parser.add_argument("--json", action="store_true", help="print one JSON object a result, as they come")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in known]:
        parser.error(f"there is no benchmark {unknown[0]!r}: choose from {', '.join(known)}")

    table = Table("Work", "Ours", "Peer", "Theirs", "Ratio", "Peak GB", "", box=box.SIMPLE_HEAD)
    try:
        for name in arguments.names or TARGETS:
            print(f"running {name}", file=sys.stderr)
            module, function = known[name].split(":")
            run = getattr(importlib.import_module(f"benchmarks.{module}"), function)
            with tempfile.TemporaryDirectory(prefix="speech-assets-bench-") as scratch:
                for result in run(Options(arguments.corpus.resolve(), arguments.scale, Path(scratch))):
                    table.add_row(*cells(result))
                    if arguments.json:
                        print(json.dumps(dataclasses.asdict(result)), flush=True)
    except SpeechAssetsError as error:
        parser.exit(1, f"error: {error}\n")
    finally:
        if table.rows and not arguments.json:
            Console(markup=False).print(table)


if __name__ == "__main__":
    main()
