import errno
import io
import os
import random
import struct

import numpy as np
import pytest

from speech_assets.audio import recording
from speech_assets.audio.decode import decode
from speech_assets.audio.waveform import Waveform
from speech_assets.audio.write import to_flac, to_wav, write_wav
from speech_assets.sample import Audio, Blob, Rejected
from speech_assets_tests.audio.files import encode, noise, sphere

LOSSLESS = {
    "a.wav": "pcm_s16le",
    "24.wav": "pcm_s24le",
    "32.wav": "pcm_s32le",
    "float.wav": "pcm_f32le",
    "double.wav": "pcm_f64le",
    "a.flac": "flac",
    "a.aiff": "pcm_s16be",
    "a.sph": None,
}
LOSSY = {"a.mp3": "libmp3lame", "a.opus": "libopus", "a.m4a": "aac"}
SIGNAL = noise(64_000)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audio")
    for name, codec in (LOSSLESS | LOSSY).items():
        encode(folder / name, SIGNAL, codec=codec) if codec else sphere(folder / name, SIGNAL[0])
    return folder


@pytest.fixture
def decoded(monkeypatch):
    """The size of every frame that is decoded."""
    sizes, mono = [], recording._mono
    monkeypatch.setattr(recording, "_mono", lambda frame, ch: sizes.append(frame.samples) or mono(frame, ch))
    return sizes


def load(path, limit_s=60, **span):
    return decode(Audio(Blob(str(path)), **span), limit_s)


def drop_of(path, limit_s=60, **span):
    with pytest.raises(Rejected) as caught:
        load(path, limit_s, **span)
    assert "/" not in caught.value.drop.detail
    return caught.value.drop


@pytest.mark.parametrize("name", LOSSLESS)
def test_lossless_files_give_their_exact_samples(files, name):
    waveform = load(files / name)
    assert (waveform.rate, waveform.duration_s, waveform.samples.dtype) == (16_000, 4, np.float32)
    np.testing.assert_array_equal(waveform.samples, SIGNAL[0])


def test_unsigned_samples_are_centred(tmp_path):
    stereo = noise(800, 2)
    samples = load(encode(tmp_path / "a.wav", stereo, codec="pcm_u8")).samples
    np.testing.assert_allclose(samples, stereo.mean(0), atol=1 / 128)


@pytest.mark.parametrize("n_channels", [2, 6, 16])
def test_channels_are_averaged_or_picked(tmp_path, n_channels):
    channels = noise(900, n_channels)
    path = encode(tmp_path / "a.wav", channels)
    np.testing.assert_allclose(load(path).samples, channels.mean(0), atol=1e-7)
    np.testing.assert_array_equal(load(path, channel=n_channels - 1).samples, channels[-1])
    assert f"no channel {n_channels}" in drop_of(path, channel=n_channels).detail


def test_the_content_decides_the_format(files, tmp_path):
    (tmp_path / "really_mp3.wav").write_bytes((files / "a.mp3").read_bytes())
    np.testing.assert_array_equal(load(tmp_path / "really_mp3.wav").samples, load(files / "a.mp3").samples)


def test_tags_that_are_not_utf8_do_no_harm(tmp_path):
    data = to_wav(Waveform(SIGNAL[0], 16_000))
    tag = b"LIST" + struct.pack("<I", 16) + b"INFOINAM" + struct.pack("<I", 4) + b"\xe9\xe8\xff\0"
    (tmp_path / "a.wav").write_bytes(data[:36] + tag + data[36:])
    assert load(tmp_path / "a.wav").duration_s == 4


def test_every_real_format_decodes(shared_data):
    waveforms = {path.name: load(path) for path in shared_data.glob("formats/*/*.*")}
    assert len(waveforms) == 12
    assert all(0.4 < w.duration_s < 28 and 0.05 < abs(w.samples).max() <= 1 for w in waveforms.values())
    np.testing.assert_array_equal(waveforms["stereo.sph"].samples, waveforms["stereo.wav"].samples)


@pytest.mark.parametrize("name", ["a.wav", "24.wav", "a.flac", "a.aiff", "a.sph", *LOSSY])
def test_a_segment_is_a_slice_of_the_whole_in_any_order(files, name):
    whole = load(files / name)
    rng = random.Random(0)
    for start in [0, 1, *(rng.randrange(len(whole.samples) - 100) for _ in range(12))]:
        length = min(rng.randrange(100, 9000), len(whole.samples) - start)
        segment = load(files / name, start_s=start / whole.rate, duration_s=length / whole.rate)
        np.testing.assert_array_equal(segment.samples, whole.samples[start : start + length])
    np.testing.assert_array_equal(load(files / name, start_s=3).samples, whole.samples[3 * whole.rate :])


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3"])
def test_segments_do_not_decode_a_recording_many_times(tmp_path, decoded, name):
    path = encode(tmp_path / name, noise(320_000), codec=(LOSSLESS | LOSSY)[name])
    for start_s in reversed(range(20)):
        load(path, start_s=start_s, duration_s=1)
    assert sum(decoded) < 1.5 * 320_000


def test_a_replaced_recording_is_read_again(tmp_path):
    before = load(encode(tmp_path / "a.mp3", noise(16_000), codec="libmp3lame"), start_s=0.5)
    after = load(encode(tmp_path / "a.mp3", noise(32_000), codec="libmp3lame"), start_s=0.5)
    assert (before.duration_s, after.duration_s) == pytest.approx((0.5, 1.5), abs=0.05)  # MP3 pads its end


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3"])
def test_a_segment_may_overshoot_only_a_little(files, name):
    assert load(files / name, start_s=3, duration_s=1.2).duration_s == pytest.approx(
        load(files / name).duration_s - 3
    )
    assert drop_of(files / name, start_s=3, duration_s=2).reason == "truncated_audio"
    assert drop_of(files / name, start_s=9, duration_s=0.1).reason == "truncated_audio"


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3", "a.opus"])
def test_a_long_clip_is_dropped_without_being_decoded_whole(files, decoded, name):
    drop = drop_of(files / name, 0.5)
    assert (drop.reason, drop.limit, drop.setting) == ("too_long", 0.5, "max_duration_s")
    assert drop.value == pytest.approx(4, abs=0.1)
    assert sum(decoded) < 30_000
    whole_s = load(files / name).duration_s
    assert load(files / name, whole_s).duration_s == whole_s
    assert drop_of(files / name, 0.5, duration_s=0.6).value == 0.6


@pytest.mark.parametrize("name", LOSSLESS)
@pytest.mark.parametrize("kept", [0.5, 0.999])
def test_a_truncated_lossless_file_is_dropped(files, tmp_path, name, kept):
    data = (files / name).read_bytes()
    (tmp_path / name).write_bytes(data[: int(len(data) * kept)])
    assert drop_of(tmp_path / name).reason == "truncated_audio"
    assert drop_of(tmp_path / name, start_s=1, duration_s=3).reason == "truncated_audio"
    np.testing.assert_array_equal(
        load(tmp_path / name, start_s=0.5, duration_s=0.5).samples, SIGNAL[0, 8000:16000]
    )


def test_a_truncated_lossless_m4a_is_dropped(tmp_path):
    path = encode(tmp_path / "a.m4a", SIGNAL, codec="alac", movflags="faststart")
    assert load(path).duration_s == 4
    path.write_bytes(path.read_bytes()[:50_000])
    assert drop_of(path).reason == "truncated_audio"


@pytest.mark.parametrize("codec", ["pcm_mulaw", "adpcm_ima_wav", "libmp3lame"])
def test_compressed_wav_decodes(tmp_path, codec):
    path = encode(tmp_path / "a.wav", SIGNAL, codec=codec)
    whole = load(path)
    assert whole.duration_s == pytest.approx(4, abs=0.15)
    np.testing.assert_array_equal(load(path, start_s=1, duration_s=1).samples, whole.samples[16_000:32_000])


def test_a_flac_damaged_in_the_middle_is_dropped(files, tmp_path):
    data = bytearray((files / "a.flac").read_bytes())
    data[len(data) // 2] ^= 0x10
    (tmp_path / "a.flac").write_bytes(data)
    assert drop_of(tmp_path / "a.flac").reason in ("unreadable_audio", "truncated_audio")


@pytest.mark.parametrize("size", [0, 0xFFFFFFFF, 0x7FFFF000])
def test_a_wav_written_to_a_pipe_is_not_truncated(tmp_path, size):
    data = to_wav(Waveform(SIGNAL[0], 16_000))
    (tmp_path / "a.wav").write_bytes(data[:40] + struct.pack("<I", size) + data[44:])
    assert load(tmp_path / "a.wav").duration_s == 4


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty_audio"),
        (to_wav(Waveform(np.zeros(0), 16_000)), "empty_audio"),
        (b"<html>404</html>" * 40, "unreadable_audio"),
        (random.Random(0).randbytes(20_000), "unreadable_audio"),
        (to_wav(Waveform(SIGNAL[0], 16_000))[:30], "unreadable_audio"),
        (to_wav(Waveform(SIGNAL[0], 1)), "unreadable_audio"),
        (to_wav(Waveform(np.zeros(900), 16_000)), "silent"),
        (to_wav(Waveform(np.full(900, 0.1), 16_000)), "silent"),
    ],
    ids=range(8),
)
def test_each_unfit_file_has_its_reason(tmp_path, content, reason):
    (tmp_path / "a.wav").write_bytes(content)
    assert drop_of(tmp_path / "a.wav").reason == reason


@pytest.mark.parametrize(
    ("value", "reason"), [(np.nan, "non_finite"), (-np.inf, "non_finite"), (1e30, "unreadable_audio")]
)
def test_impossible_floats_are_dropped(tmp_path, value, reason):
    signal = noise(900)
    signal[0, 5] = value
    assert drop_of(encode(tmp_path / "a.wav", signal, codec="pcm_f32le")).reason == reason


def test_what_is_not_a_file_is_missing(tmp_path):
    os.mkfifo(tmp_path / "pipe.wav")
    for path in (tmp_path / "none.wav", tmp_path, tmp_path / "pipe.wav", tmp_path / ("n" * 300)):
        assert drop_of(path).reason == "missing_audio"


@pytest.mark.parametrize(
    "script",
    [
        "ffconcat version 1.0\nfile a.mp3\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{folder}/a.mp3\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_is_not_followed(files, monkeypatch, script):
    monkeypatch.chdir(files)
    (files / "list.m3u8").write_text(script.format(folder=files))
    assert drop_of(files / "list.m3u8").reason == "unreadable_audio"


def test_mutated_files_decode_or_are_dropped(files, tmp_path):
    rng, outcomes = random.Random(0), set()
    for name in ["a.wav", "a.flac", "a.sph", "a.aiff", *LOSSY] * 12:
        data = bytearray((files / name).read_bytes()[: rng.choice([300, 20_000, None])])
        for _ in range(3):
            data[rng.randrange(rng.choice([60, len(data)]))] = rng.randrange(256)
        (tmp_path / "mutant").write_bytes(data)
        try:
            outcomes.add(
                bool(np.isfinite(load(tmp_path / "mutant", start_s=rng.choice([0, 1])).samples).all())
            )
        except Rejected as rejected:
            outcomes.add(rejected.drop.reason)
    assert outcomes >= {True, "unreadable_audio"}
    assert False not in outcomes


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3"])
@pytest.mark.parametrize("n_good_reads", [0, 1, "all but one"])
@pytest.mark.parametrize("start_s", [0, 1])
def test_a_failing_disk_is_never_a_drop(files, tmp_path, monkeypatch, name, n_good_reads, start_s):
    class Disk(io.BytesIO):
        n_reads, n_allowed = 0, np.inf

        def read(self, *size):
            Disk.n_reads += 1
            if Disk.n_reads > Disk.n_allowed:
                raise OSError(errno.EIO, "Input/output error")
            return super().read(*size)

    monkeypatch.setattr(recording, "open_blob", lambda blob: Disk((files / name).read_bytes()))
    expected = load(tmp_path / "first", start_s=start_s)
    Disk.n_reads, Disk.n_allowed = 0, Disk.n_reads - 1 if n_good_reads == "all but one" else n_good_reads
    with pytest.raises(OSError, match="Input/output"):
        load(tmp_path / "second", start_s=start_s)
    Disk.n_allowed = np.inf
    np.testing.assert_array_equal(load(tmp_path / "second", start_s=start_s).samples, expected.samples)


def test_written_files_hold_the_samples_and_repeat_exactly(tmp_path):
    waveform = Waveform(np.append(SIGNAL[0, :5001], np.float32([2, -2])), 22_050)
    write_wav(tmp_path / "a.wav", waveform)
    (tmp_path / "a.flac").write_bytes(data := to_flac(waveform))
    assert data == to_flac(waveform)
    assert b"Lavf6" not in data
    for name in ("a.wav", "a.flac"):
        again = load(tmp_path / name)
        assert again.rate == 22_050
        np.testing.assert_array_equal(again.samples, waveform.samples.clip(-1, 32767 / 32768))
