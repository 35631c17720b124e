"""A release's plots, as PNGs."""

import base64
import io
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from speech_assets.formats.base import Format
from speech_assets.lineage.axes import read_legend
from speech_assets.lineage.distributions import Histogram, histogram
from speech_assets.lineage.ledger import ATTEMPT, Ledger
from speech_assets.store.datasets import Manifest

KEPT, DROPPED, INK = "#1f8a70", "#e0702b", "#4b5563"
SIZE_INCHES = (5.6, 2.5)
MOST_SHARDS_READ = 8
ROWS_A_SHARD = 100


def plots(ledger: Ledger, output: Format | None, dpi: int) -> dict[str, str]:
    """Each plot that applies, by its title, as a data URL. Without a format: those of the ledger alone."""
    figures: dict[str, Figure] = {}

    @contextmanager
    def drawing(title: str, across: str, up: str = "samples") -> Iterator[Axes]:
        figure = figures[title] = Figure(SIZE_INCHES)
        figure.subplots_adjust(0.105, 0.18, 0.985, 0.88)
        axes = figure.add_subplot(xlabel=across, ylabel=up, axisbelow=True)
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.grid(axis="y", color="#e5e7eb")
        axes.tick_params(axis="y", length=0)
        axes.yaxis.set(major_locator=MaxNLocator(5, integer=True), major_formatter=EngFormatter(sep=""))
        yield axes
        axes.legend(frameon=False, ncols=4, loc="lower right", bbox_to_anchor=(1, 0.98), borderaxespad=0)

    inked = ("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color")
    style: Any = {"font.size": 8, **dict.fromkeys(inked, INK)}
    with rc_context(style):
        if durations := histogram(ledger, "duration_s"):
            with drawing("Durations", _across("seconds", durations)) as axes:
                _stack(axes, durations)
        cap = getattr(output and output.recipe, "max_tokens", None)
        if lengths := histogram(ledger, "n_tokens", cap or 0):
            with drawing("Token lengths", _across("tokens", lengths)) as axes:
                _stack(axes, lengths)
                _cap(axes.axvline, cap)
        if output and ledger.release != ATTEMPT:
            manifest = ledger.store.manifest(ledger.release)
            if output.spec.codebook_sizes:
                counts, n_rows = codebook_counts(ledger, manifest, output)
                with drawing("Codebook use", f"codebook, over {n_rows:,} samples", "% of its codes") as axes:
                    _use(axes, counts)
            if output.layout == "buckets":
                with drawing("Bucket fill", "buckets that hold something, fullest first") as axes:
                    _fill(axes, manifest)
                    _cap(axes.axhline, read_legend(ledger.path).cap)
        return {title: _data_url(figure, dpi) for title, figure in figures.items()}


def codebook_counts(ledger: Ledger, manifest: Manifest, output: Format) -> tuple[list[np.ndarray], int]:
    """How often each code stands in the first rows of some shards, and how many rows that is."""
    counts, n_rows = [np.zeros(size, np.int64) for size in output.spec.codebook_sizes], 0
    shards = list(manifest.shards)
    for name in shards[:: -(-len(shards) // MOST_SHARDS_READ)]:
        table = next(output.read_shard(ledger.store.release_path(ledger.release) / name))
        for record in table.slice(0, ROWS_A_SHARD).to_pylist():
            n_rows += 1
            for count, codes in zip(counts, output.encoding(record), strict=False):
                count += np.bincount(codes, minlength=len(count))
    return counts, n_rows


def _across(unit: str, found: Histogram) -> str:
    return f"{unit} (the last bar holds all beyond it)" if found.open_ended else unit


def _stack(axes: Axes, found: Histogram) -> None:
    edges = np.arange(len(found.kept) + 1) * found.width
    axes.stairs(np.add(found.kept, found.dropped), edges, fill=True, color=DROPPED, label="dropped")
    axes.stairs(found.kept, edges, fill=True, color=KEPT, label="kept")
    axes.vlines(edges, 0, 1, transform=axes.get_xaxis_transform(), color="white", linewidth=0.6)


def _cap(line: Callable[..., object], cap: int | None) -> None:
    if cap:
        line(cap, color=INK, linestyle="--", linewidth=1, label=f"cap of {cap:,}")


def _use(axes: Axes, counts: list[np.ndarray]) -> None:
    """Perplexity is how many codes, used evenly, would carry as much. A collapsed codebook has few."""
    shares = [count[count > 0] / count.sum() for count in counts]
    sizes, books = np.array([len(count) for count in counts]), np.arange(1, len(counts) + 1)
    perplexity = [np.exp(-np.sum(share * np.log(share))) for share in shares]
    seen = axes.bar(books, 100 * np.array(list(map(len, shares))) / sizes, 0.6, color="#a9d8cc", label="seen")
    axes.bar(books, 100 * np.array(perplexity) / sizes, 0.6, color=KEPT, label="perplexity")
    axes.bar_label(seen, [f"{len(share):,}" for share in shares], padding=2)
    axes.set(xticks=books, ylim=(0, 112), yticks=range(0, 101, 25))


def _fill(axes: Axes, manifest: Manifest) -> None:
    rows = Counter[str]()
    for name, shard in manifest.shards.items():
        rows[name.rpartition("/")[0]] += shard.rows or 0
    axes.stairs(sorted(rows.values(), reverse=True), fill=True, color=KEPT, label="kept")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _data_url(figure: Figure, dpi: int) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=dpi, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
