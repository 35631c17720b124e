"""Projects of captioned images, built with the real stages on a narrow DualCodec."""

import io

import numpy as np
from PIL import Image

from speech_assets.audio.write import to_flac
from speech_assets.formats.tar_shards import read_samples
from speech_assets_tests.projects import Workbench, tone
from speech_assets_tests.sources.corpora import jsonl, parquet, tar, write


def saved(image, kind="JPEG", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def picture(seed, size=(320, 240), kind="JPEG"):
    """A synthetic image that differs with the seed: smooth patches of colour."""
    patches = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    return saved(Image.fromarray(patches).resize(size, Image.Resampling.BILINEAR), kind)


class Album(Workbench):
    """Its source is a manifest of captions and images. It has no synthesizer until it is given one."""

    def __init__(self, folder, weights):
        source = {"kind": "captions", "path": "corpus/list.jsonl"}
        super().__init__(
            folder, preset="cc3m_dualcodec", source=source, weights=weights, synthesis=None, workers=1
        )
        self.lines = []

    def add(self, sample_id, caption=None, image=None, seconds=0.5, **columns):
        """The speech is a tone; with `seconds=None` there is none. Gives the image's path."""
        seed = len(self.lines)
        line = {"id": sample_id, "caption": f"picture {sample_id}" if caption is None else caption}
        line["image"], files = f"{seed}.jpg", {f"{seed}.jpg": picture(seed) if image is None else image}
        if seconds:
            line["audio"], files[f"{seed}.flac"] = f"{seed}.flac", to_flac(tone(seed, seconds))
        self.lines.append(line | columns)
        return write(self.corpus.folder, files | {"list.jsonl": jsonl(self.lines)}) / line["image"]

    def download(self, rows, failed=()):
        """Writes what img2dataset makes of (caption, URL) pairs, of which some positions failed."""
        log, members = [], {}
        for position, (caption, url) in enumerate(rows):
            key = f"{position:09}"
            log.append(
                {"key": key, "caption": caption, "url": url, "status": "success", "error_message": None}
            )
            if position in failed:
                log[-1] |= {"status": "failed_to_download", "error_message": "HTTP Error 404: Not Found"}
            else:
                members |= {f"{key}.jpg": picture(position), f"{key}.json": log[-1], f"{key}.txt": caption}
        write(self.folder / "download", {"00000.tar": tar(members), "00000.parquet": parquet(log)})
        return self.set(source={"kind": "captions", "path": "download"})

    @property
    def shards(self):
        return sorted(self.release.glob("data/*.tar"))

    def samples(self):
        """The members of each key in the latest release."""
        return {key: members for shard in self.shards for key, members in read_samples(shard)}
