import pytest
import torch
from torch.utils.data import DataLoader

from speech_assets import BucketedLatents, SpeechAssetsError, open_release
from speech_assets_tests.latents import latent, npy, sample, scores, write_tar
from speech_assets_tests.projects import Workbench

FELT = ["Anger", "Intoxication_Altered_States_of_Consciousness"]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("project"), {"kind": "latent_tars", "path": "a.tar"}
    samples = [
        sample(
            f"s{n}",
            {"npy": npy(latent(f"s{n}", n + 1))},
            latent_frames=n + 1,
            annotation_scores=scores(**{FELT[n % 2]: 3, "Age": n}),
            split="test" if n == 6 else "train",
        )
        for n in range(7)
    ]
    write_tar(folder / "a.tar", samples)
    bench = Workbench(folder, preset="dacvae_buckets", source=source, attributes=["Age"], samples_per_tar=2)
    bench.set(workers=1).build()
    return bench.release


@pytest.mark.parametrize(
    ("buckets", "numbers"),
    [
        ("emotions", "012345"),
        ("anger", "024"),
        (FELT[1], "135"),
        (["emotions/Intoxication_Altered_States", "Age/0"], "0135"),
        ("attributes/Age/bucket_[23]*", "23"),
        ("*", "001122334455"),
    ],
)
def test_it_gives_the_chosen_buckets(release, buckets, numbers):
    samples = BucketedLatents(release, buckets)
    assert "".join(sorted(one["key"][1] for one in samples)) == numbers
    assert sum(samples.counts.values()) == len(numbers)


def test_a_sample_has_its_latents_and_metadata(release):
    [one] = BucketedLatents(release, "emotions", split="test")
    assert (one["key"], one["bucket"], one["metadata"]["text"]) == ("s6", "emotions/Anger", "This is s6.")
    assert torch.equal(one["latent"], torch.from_numpy(latent("s6", 7)))
    assert torch.equal(one["reference"], torch.from_numpy(latent("s6 ref", 3)))
    assert len(list(open_release(release).iterable("test"))) == 2
    assert open_release(release).codes(one).tolist() == one["latent"].tolist()


def test_datasets_opens_the_emotions_unless_another_axis_is_named(release):
    opened = open_release(release)
    assert all("/emotions/" in row["__url__"] for row in opened.dataset("train"))
    assert ["/Age/" in row["__url__"] for row in opened.dataset("train", name="Age")] == [True] * 6


def test_ranks_and_workers_share_the_samples_in_padded_batches(release):
    keys = []
    for rank in range(2):
        samples = BucketedLatents(release, "emotions", shuffle=True, rank=rank, world_size=2)
        for batch in DataLoader(
            samples, 2, num_workers=2 * rank, collate_fn=open_release(samples.folder).collate
        ):
            assert batch["latent_mask"].sum(1).tolist() == [one["latent_frames"] for one in batch["metadata"]]
            assert not batch["latent"][~batch["latent_mask"]].any()
            keys += batch["key"]
    assert sorted(keys) == [f"s{n}" for n in range(6)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"buckets": "Angre"}, "did you mean `Anger`"),
        ({"buckets": "Awe"}, "no samples"),
        ({"split": "x"}, "no split"),
    ],
)
def test_a_mistake_is_named(release, options, message):
    with pytest.raises(SpeechAssetsError, match=message):
        BucketedLatents(release, **options)
