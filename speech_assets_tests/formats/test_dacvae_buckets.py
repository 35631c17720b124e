import copy
import functools
import json

import numpy as np
import pytest

import speech_assets
from speech_assets.formats import suites
from speech_assets.formats.bucket_facts import CHECKS
from speech_assets.formats.dacvae_buckets import DacVaeBuckets
from speech_assets.stages.buckets.layout import Buckets
from speech_assets.stages.buckets.records import records
from speech_assets.upkeep.verify import verify
from speech_assets_tests.latents import latent, npy, sample, scores, write_tar
from speech_assets_tests.projects import Workbench, run_card

ANGER, FEAR = "emotions/Anger/000000.tar", "emotions/Fear/000000.tar"
OLD = "attributes/Age/bucket_6_5.1_to_6.0/000000.tar"
DAMAGE = [
    ("members", {ANGER: [sample("a", {"txt": b"stray"})]}),
    ("members", {ANGER: [sample("a", own_reference=False)]}),
    ("members", {ANGER: [sample("a", caption=None)]}),
    ("members", {ANGER: [sample("a", {"json": b"\xff{"})]}),
    ("latent_shape", {ANGER: [sample("a", {"npy": npy(latent("a")[:, :64])})]}),
    ("latent_shape", {ANGER: [sample("a", {"ref.npy": npy(np.float32(1))})]}),
    ("latent_shape", {ANGER: [sample("a", {"npy": b"\x93NUMPY\1\0junk"})]}),
    ("latent_shape", {ANGER: [sample("a", latent_dim=64)]}),
    ("latent_dtype", {ANGER: [sample("a", {"npy": npy(latent("a").astype(np.float16))})]}),
    ("finite", {ANGER: [sample("a", {"ref.npy": npy(latent("a", 3) * np.inf)})]}),
    ("frame_counts", {ANGER: [sample("a", latent_frames=9)]}),
    ("frame_counts", {ANGER: [sample("a", ref_latent_frames=9)]}),
    ("score_names", {ANGER: [sample("a", annotation_scores={"Anger": 3.0})]}),
    ("score_names", {ANGER: [sample("a", annotation_scores=scores(Anger=3.0, Mood=1.0))]}),
    ("one_bucket_an_axis", {ANGER: [sample("a")], FEAR: [sample("a", annotation_scores=scores(Fear=3.0))]}),
    ("inside_bucket", {FEAR: [sample("a")]}),
    ("inside_bucket", {ANGER: [sample("a", annotation_scores=scores(Anger=2.4))]}),
    ("inside_bucket", {OLD: [sample("a", annotation_scores=scores(Age=5.14))]}),
    ("bucket_cap", {"emotions/Anger/000001.tar": [sample("c"), sample("d")]}),
    ("tar_size", {ANGER: [sample("a"), sample("b"), sample("c")]}),
]


def build(folder, **settings):
    source = {"kind": "latent_tars", "path": "a.tar"}
    bench = Workbench(
        folder, preset="dacvae_buckets", source=source, workers=1, attributes=["Age"], **settings
    )
    write_tar(folder / "a.tar", [sample(f"s{n}", annotation_scores=scores(Anger=3, Age=n)) for n in range(5)])
    bench.build()
    return speech_assets.open_release(bench.release)


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return build(tmp_path_factory.mktemp("project"), bucket_cap=3, samples_per_tar=2, extra_columns=["id"])


def failures(output, folder, shards):
    facts = [
        output.facts(table)
        for name, samples in shards.items()
        for table in output.read_shard(write_tar(folder / name, samples))
    ]
    ids = [key for samples in shards.values() for key, _ in samples]
    return {result.name for result in suites.validate(output.expectations(), ids, facts) if not result.passed}


def test_sound_shards_pass(release, tmp_path):
    old = sample("a", annotation_scores=scores(Anger=3.0, Age=5.15))
    assert failures(release.format, tmp_path, {ANGER: [old, sample("b")], OLD: [old]}) == set()
    assert all(result.passed for result in verify(release))


@pytest.mark.parametrize(("check", "shards"), DAMAGE)
def test_each_expectation_fails_on_damage(release, tmp_path, check, shards):
    assert check in failures(release.format, tmp_path, shards)


def test_every_check_has_its_damage(release):
    assert {check for check, _ in DAMAGE} == set(CHECKS) == {e.check for e in release.format.expectations()}


def test_a_failed_expectation_stops_the_release(tmp_path, monkeypatch):
    def spoiled(self, dataset):  # it is sent to the workers, which a patch of the format would not reach
        output = copy.copy(dataset.format)
        output._members = lambda latents: DacVaeBuckets._members(output, [x * np.nan for x in latents])
        return functools.partial(records, output, None)

    monkeypatch.setattr(Buckets, "recorder", spoiled)
    with pytest.raises(suites.ChecksFailed, match="`finite` failed for s"):
        build(tmp_path)


def test_the_card_counts_every_bucket(release):
    card = (release.path / "README.md").read_text()
    assert "| `emotions/Anger` | 3 |" in card and "| `emotions/Awe` | 0 |" in card
    assert card.count("| `emotions/") == 40 and card.count("| `attributes/Age/") == 7
    assert [shard.rows for name, shard in release.manifest.shards.items() if "Anger" in name] == [2, 1]
    assert "synthetic" not in card.replace("synthetic_scores: false", "").replace("synthetic: false", "")


def test_datasets_loads_an_axis(release):
    rows = release.dataset("train", name="emotions")
    assert len(rows) == 3
    assert np.array_equal(release.codes(rows[0]), latent(rows[0]["json"]["id"]))
    with pytest.raises(speech_assets.SpeechAssetsError, match="no codebooks"):
        release.codes(rows[0], codebooks=1)


def test_bare_latents_suit_the_published_cards_loader(tmp_path):
    from speech_assets_tests.codecs.checkpoints import narrow_dacvae

    release = build(tmp_path, bare_latents=True, weights=narrow_dacvae(tmp_path))
    names = run_card(release.path)
    row = names["row"]
    assert row["npy"] == latent(row["__key__"]).tobytes() == release.codes(row).tobytes()
    assert json.loads(row["json"])["latent_frames"] * 1920 == len(names["audio"])
