import io
import struct
import threading
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from speech_assets.errors import SpeechAssetsError
from speech_assets.formats import images
from speech_assets.formats.cc3m_dualcodec import Cc3mDualCodec
from speech_assets.sample import Rejected
from speech_assets_tests.albums import picture, saved


def square(content):
    return images.to_square_jpeg(content, 256, images.USUAL_PIXEL_LIMIT)


def pixels(jpeg):
    image = Image.open(io.BytesIO(jpeg))
    assert (image.format, image.mode, image.size) == ("JPEG", "RGB", (256, 256))
    assert not image.getexif()
    return np.asarray(image).astype(int)


def png_header(width, height):
    """A PNG that claims a size, and has no pixels."""
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0), b"IDAT"]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def test_a_jpeg_that_already_fits_passes_untouched():
    jpeg, png = picture(0, (256, 256)), picture(0, (256, 256), "PNG")
    assert square(jpeg) == jpeg
    assert np.abs(pixels(square(png)) - pixels(jpeg)).mean() < 3


@pytest.mark.parametrize("side", [100, 256, 1500])
@pytest.mark.parametrize("tall", [False, True])
def test_the_centre_is_cropped_and_nothing_is_squeezed(side, tall):
    wide = Image.new("RGB", (3 * side, side), "red")
    wide.paste("blue", (side * 9 // 10, 0, side * 21 // 10, side))
    found = pixels(square(saved(wide.transpose(Image.Transpose.TRANSPOSE) if tall else wide)))
    assert np.abs(found - (0, 0, 255)).max() < 24


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize(
    ("kind", "size"), [("JPEG", (256, 256)), ("JPEG", (400, 260)), ("WEBP", (400, 260)), ("TIFF", (400, 260))]
)
def test_exif_turns_an_image_upright(orientation, kind, size):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    content = saved(Image.open(io.BytesIO(picture(1, size))), kind, exif=exif)
    upright = ImageOps.fit(ImageOps.exif_transpose(Image.open(io.BytesIO(content))), (256, 256))
    assert np.abs(pixels(square(content)) - np.asarray(upright)).mean() < 3


def see_through_palette():
    image = Image.new("P", (256, 256), 0)
    image.putpalette([0, 0, 0])
    return saved(image, "GIF", transparency=0)


@pytest.mark.parametrize(
    ("content", "colour"),
    [
        (saved(Image.new("CMYK", (256, 256), (0, 255, 255, 0))), (255, 0, 0)),
        (saved(Image.new("L", (256, 256), 90)), (90, 90, 90)),
        (saved(Image.new("RGBA", (40, 30), (0, 0, 0, 0)), "PNG"), (255, 255, 255)),
        (saved(Image.new("RGBA", (40, 30), (0, 0, 255, 128)), "PNG"), (127, 127, 255)),
        (saved(Image.new("LA", (40, 30), (0, 0)), "PNG"), (255, 255, 255)),
        (see_through_palette(), (255, 255, 255)),
        (saved(Image.new("I;16", (40, 30), 0x4000), "PNG"), (64, 64, 64)),
        (saved(Image.new("I;16B", (40, 30), 0x4000), "TIFF"), (64, 64, 64)),
        (saved(Image.new("1", (40, 30), 1), "BMP"), (255, 255, 255)),
        (saved(Image.new("RGB", (1, 9000), "green"), "PNG"), (0, 128, 0)),
        (saved(Image.new("RGB", (40, 30), "green"), "AVIF"), (0, 128, 0)),
    ],
    ids=["cmyk", "grey", "clear", "alpha", "grey-alpha", "gif", "16", "16-tiff", "bilevel", "sliver", "avif"],
)
def test_every_mode_becomes_the_rgb_that_a_viewer_shows(content, colour):
    assert np.abs(pixels(square(content)) - colour).max() <= 4


@given(st.sampled_from(["JPEG", "PNG", "WEBP", "GIF", "BMP"]), st.integers(0, 400), st.binary(max_size=4))
def test_a_damaged_image_is_a_drop_or_a_good_square(kind, position, noise):
    content = picture(2, (24, 16), kind)
    try:
        made = images.in_threads(square, [content[:position] + noise + content[position + 4 :]], 1)[0]
    except Rejected as rejection:
        assert rejection.drop.reason in ("unreadable_image", "image_too_large")
    else:
        assert images.stored_shape(made) == (256, 256, True)


def test_bad_images_are_drops_that_never_reach_the_codec(album):
    fitting = picture(0, (256, 256))
    for name, content in {
        "fitting": fitting,
        "truncated": fitting[:-200],
        "truncated_png": picture(0, kind="PNG")[:-200],
        "empty": b"",
        "page": b"<html>Not Found</html>",
        "postscript": b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n",
        "huge": png_header(10_000, 9_000),
        "vast": png_header(100_000, 100_000),
    }.items():
        album.add(name, image=content)
    album.add("absent").unlink()
    album.add("no_caption", " ")
    album.build()
    assert album.reasons() == {
        **dict.fromkeys(("truncated", "truncated_png", "empty", "page", "postscript"), "unreadable_image"),
        **dict.fromkeys(("huge", "vast"), "image_too_large"),
        "absent": "missing_image",
        "no_caption": "empty_text",
    }
    huge, vast = album.ledger()["huge"], album.ledger()["vast"]
    assert (huge["value"], huge["limit"], huge["setting"]) == (9e7, 89_478_485, "max_image_pixels")
    assert vast["value"] == 1e10
    assert album.encoded == 1
    assert album.samples()["fitting"]["jpg"] == fitting


def test_an_image_that_changes_during_a_build_stops_it_and_the_next_takes_it(album, monkeypatch):
    path, new, tokenize = album.add("a"), picture(9, (256, 256)), Cc3mDualCodec.tokenize
    with monkeypatch.context() as patch:
        patch.setattr(Cc3mDualCodec, "tokenize", lambda *given: path.write_bytes(new) and tokenize(*given))
        with pytest.raises(SpeechAssetsError, match=r"0\.jpg changed during the build"):
            album.build()
    assert album.store.latest() is None
    album.build()
    assert (album.samples()["a"]["jpg"], album.encoded) == (new, 0)


def test_the_size_and_the_pixel_limit_are_settings_that_encode_nothing_again(album):
    album.add("at_the_limit", image=picture(0, (100, 100)))
    album.add("over", image=picture(0, (100, 101)))
    album.build()
    album.set(image_size=64, max_image_pixels=10_000).build()
    assert (album.reasons(), album.encoded) == ({"over": "image_too_large"}, 0)
    assert images.stored_shape(album.samples()["at_the_limit"]["jpg"]) == (64, 64, True)


def test_images_are_worked_on_side_by_side_and_stay_in_order():
    three_at_once = threading.Barrier(3, timeout=60)

    def task(number):
        three_at_once.wait()
        return -number

    assert images.in_threads(task, range(6), 3) == [0, -1, -2, -3, -4, -5]
