import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from speech_assets.reference import client
from speech_assets.reference.agreement import Reference
from speech_assets.stages.clips import speech_cache
from speech_assets_tests import latents
from speech_assets_tests.albums import Album
from speech_assets_tests.audio.synthesis.server import speech_server
from speech_assets_tests.codecs.checkpoints import narrow_dacvae
from speech_assets_tests.codecs.narrow_dualcodec import narrow_dualcodec
from speech_assets_tests.codecs.speech import load
from speech_assets_tests.projects import Workbench


@pytest.fixture(params=["stand-in", pytest.param("makers", marks=pytest.mark.parity)])
def peer(request, monkeypatch):
    """Without the reference environment, our own float32 codec stands in for the makers' package."""

    def encode(config, clips):
        codec = load(replace(config, precision="float32"))
        return [Reference(each, np.ones(each.shape)) for each in codec.encode(clips)]

    if request.param == "stand-in":
        monkeypatch.setattr(client, "encode", encode)


@pytest.fixture
def album(tmp_path):
    """Its first sample has recorded speech, and the second synthesized."""
    album = Album(tmp_path / "album", narrow_dualcodec(tmp_path))
    album.add("recorded", seconds=1.5)
    album.add("spoken", "a long caption, " * 12, seconds=None)
    with speech_server() as server:
        album.set(synthesis={"engine": "openai", "url": f"{server.url}/v1", "model": "m", "voices": ["v"]})
        album.build()
    return album


def audit(bench, *options):
    status, out, err = bench.cli("audit", "speech", "--json", *options)
    assert out, err
    return status, json.loads(out)


def ids(report):
    return [sample["id"] for sample in report["samples"]]


def test_a_sound_release_is_exact_and_a_changed_code_is_found(bench, peer):
    kept = bench.corpus.fill(4)
    bench.corpus.add("1-1-0000", text="")
    manifest = bench.build()
    status, report = audit(bench)
    assert (status, report["exact"], report["release"]) == (0, True, manifest.id)
    assert (sorted(ids(report)), report["codes"], report["share_equal"]) == (kept, 4 * 3 * 44, 1)

    place = bench.ledger()[kept[2]]
    table = pq.read_table(shard := bench.release / place["file"])
    rows = table.to_pylist()
    rows[place["row"]]["input_ids"][-2] += 1
    shard.unlink()
    pq.write_table(pa.Table.from_pylist(rows, table.schema), shard)
    status, out, _ = bench.cli("audit", "speech")
    assert status == 1
    assert "not exact: 527 of 528 codes equal" in out
    assert [name for name in kept if name in out] == [kept[2]]


def test_trimmed_clips_are_audited_as_they_were_encoded(make_encodec_bench, shared_data, peer):
    corpus = shared_data / "common_voice/cv-corpus-6.1-2020-12-11/en"
    bench = make_encodec_bench(source={"kind": "common_voice", "path": corpus})
    bench.build()
    status, report = audit(bench, "--samples", 3)
    assert (status, report["clips"]) == (0, 3)
    assert any(bench.ledger()[name]["trim_start"] for name in ids(report))


def test_synthesized_speech_is_audited_from_the_cache(album, peer):
    status, report = audit(album)
    assert (status, sorted(ids(report))) == (0, ["recorded", "spoken"])
    shutil.rmtree(speech_cache(album.dataset()).folder)
    status, _, err = album.cli("audit", "speech")
    assert (status, "synthesized for spoken is no longer in the cache" in err) == (1, True)


def test_latents_are_audited_in_their_buckets(tmp_path, peer):
    bench = Workbench(
        tmp_path / "buckets", preset="dacvae_buckets", weights=narrow_dacvae(tmp_path), workers=1
    )
    kept = bench.corpus.fill(3, speakers=1)
    (bench.folder / "scores.csv").write_text("id,Anger,Age\n" + "".join(f"{name},3,2\n" for name in kept))
    bench.set(scores="scores.csv", attributes=["Age"]).build()
    status, report = audit(bench)
    assert (status, sorted(ids(report)), report["share_equal"]) == (0, kept, None)
    assert report["relative_error"] < 1e-4


def test_tars_of_latents_have_no_audio_to_audit(tmp_path):
    source = {"kind": "latent_tars", "path": "tars"}
    bench = Workbench(tmp_path, preset="dacvae_buckets", source=source, attributes=[], workers=1)
    latents.write_tar(tmp_path / "tars" / "0.tar", [latents.sample("a")])
    assert bench.build().kept == 1
    status, _, err = bench.cli("audit", "speech")
    assert (status, "has no audio to audit" in err) == (1, True)


def test_a_bfloat16_release_reports_its_agreement(bench, peer):
    bench.corpus.fill(4)
    bench.set(precision="bfloat16").build()
    status, report = audit(bench)
    assert (status, report["exact"], report["precision"]) == (1, False, "bfloat16")
    assert 0.5 < report["share_equal"] < 1


@pytest.mark.parametrize("peer", ["stand-in"], indirect=True)
def test_the_draw_repeats_and_an_older_release_keeps_its_own_settings(bench, peer):
    bench.corpus.fill(8)
    first = bench.build().id
    drawn = ids(audit(bench, "--samples", 5)[1])
    bench.set(codebooks=2).build()
    status, report = audit(bench, "--samples", 3, "--release", first[:6])
    assert (status, ids(report), report["codes"]) == (0, drawn[:3], 3 * 3 * 44)
    assert audit(bench, "--samples", 10**30)[1]["codes"] == 8 * 2 * 44


def test_what_stands_in_the_way_is_named_in_one_line(bench, monkeypatch):
    def complaint():
        status, out, err = bench.cli("audit", "speech", "--json")
        assert (status, out, len(err.splitlines())) == (1, "", 1)
        return err

    [sample] = bench.corpus.fill(1)
    assert "has no release yet" in complaint()
    bench.build()
    monkeypatch.setenv(client.PYTHON_VARIABLE, "absent")
    assert "names absent, which is not a file" in complaint()
    monkeypatch.setenv(client.PYTHON_VARIABLE, sys.executable)
    assert "make reference" in complaint()
    bench.corpus.add(sample, seed=99)
    assert f"the audio of {sample}, has changed or gone" in complaint()
    bench.corpus.audio(sample).unlink()
    assert f"the audio of {sample}, has changed or gone" in complaint()
