"""Routing against a version that is slow and plainly right."""

import math
import random
from collections import defaultdict
from fractions import Fraction

import numpy as np
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from speech_assets.formats.bucket_recipe import BucketRecipe
from speech_assets.formats.routing import CARD_RANGES, NONE
from speech_assets.scoring.names import EMOTIONS, SCORES
from speech_assets_tests.latents import keys_by_bucket, latent, npy, sample, write_tar
from speech_assets_tests.projects import Workbench
from speech_assets_tests.stages.buckets.conftest import TARS


def edges(low, high):
    return [float(low + Fraction(high - low) * step / 7) for step in range(8)]


def folders(scores, seconds, text, ranges=CARD_RANGES):
    values = {**scores, "Duration": seconds, "Talking_Speed": len(text) / seconds}
    values = {name: value for name, value in values.items() if value is not None and math.isfinite(value)}
    found = []
    felt = sorted((-values[name], name) for name in EMOTIONS if name in values)
    if felt and -felt[0][0] >= 2.5:
        found.append("emotions/" + felt[0][1].removesuffix("_of_Consciousness"))
    for name in sorted(ranges.keys() & values.keys()):
        cuts = edges(*ranges[name])
        step = sum(values[name] >= edge for edge in cuts[1:-1])
        found.append(f"attributes/{name}/bucket_{step}_{cuts[step]:.1f}_to_{cuts[step + 1]:.1f}")
    return found


def awkward(draws, name):
    """Mostly a value on an edge or a hair from one, a tie, or none."""
    marks = edges(*CARD_RANGES[name]) if name in CARD_RANGES else [2.5, 3.0]
    mark = draws.choice(marks)
    hairs = [mark, mark, math.nextafter(mark, -math.inf), math.nextafter(mark, math.inf)]
    return draws.choice([*hairs, draws.uniform(-9, 9), math.nan, math.inf, None])


def awkward_sample(draws):
    felt = {"Anger", "Awe", "Intoxication_Altered_States_of_Consciousness"}
    scores = {name: awkward(draws, name) if name in felt or name in CARD_RANGES else 0.25 for name in SCORES}
    seconds = draws.choice([*edges(1, 30), 0.5, 7.0, 7.0, 45.0])  # in 7 s, every edge of speed is whole
    return scores, seconds, "é" * draws.choice([1, 35, 54, 55, 56, 75, 175, 300])


@given(st.integers(0, 2**32))
def test_each_sample_falls_where_brute_force_puts_it(seed):
    draws, routing = random.Random(seed), BucketRecipe(preset="dacvae_buckets").routing()
    samples = [awkward_sample(draws) for _ in range(20)]
    table = np.array([list(scores.values()) for scores, _, _ in samples], float)
    routes = routing.route(table, np.array([s[1] for s in samples]), np.array([len(s[2]) for s in samples]))
    found = [[routing.buckets[number].folder for number in row if number != NONE] for row in routes.buckets]
    assert found == [folders(*one) for one in samples]


def test_the_default_buckets_are_the_cards():
    names = [bucket.folder for bucket in BucketRecipe(preset="dacvae_buckets").routing().buckets]
    assert len(set(names)) == 40 + 13 * 7
    assert {
        "emotions/Intoxication_Altered_States",
        "emotions/Jealousy_&_Envy",
        "attributes/Age/bucket_6_5.1_to_6.0",
        "attributes/Confident_vs._Hesitant/bucket_1_0.6_to_1.1",
        "attributes/Gender/bucket_3_-0.3_to_0.3",
        "attributes/Submissive_vs._Dominant/bucket_2_-1.3_to_-0.4",
        "attributes/Talking_Speed/bucket_0_5.0_to_7.9",
        "attributes/Duration/bucket_6_25.9_to_30.0",
    } <= set(names)


@pytest.mark.parametrize(
    ("seed", "cap", "bad_share"), [(0, 1, 0.0), (1, 3, 0.2), (2, 2, 0.8), (3, None, 0.1)]
)
def test_a_build_equals_brute_force_whatever_the_tars_and_partitions(tmp_path, seed, cap, bad_share):
    draws, ranges = random.Random(seed), {name: CARD_RANGES[name] for name in ("Gender", "Talking_Speed")}
    corpus = {f"s{number}": awkward_sample(draws) for number in range(120)}
    bad = {key for key in corpus if draws.random() < bad_share}
    expected = defaultdict(list)
    for key in sorted(
        corpus.keys() - bad, key=lambda key: xxhash.xxh3_64_intdigest(f"{seed}:{key}".encode())
    ):
        for folder in folders(*corpus[key], ranges):
            expected[folder] = [*expected[folder], key][:cap]
    samples = [
        sample(key, {"npy": npy(latent(key) * np.nan)} if key in bad else {}, **fields)
        for key, (scores, seconds, text) in corpus.items()
        for fields in [{"annotation_scores": scores, "target_duration": seconds, "text": text}]
    ]

    outcomes = []
    for n_tars, partition_size in ((1, 1024), (5, 1)):
        settings = {"attributes": list(ranges), "bucket_cap": cap, "samples_per_tar": 16, "seed": seed}
        bench = Workbench(tmp_path / str(n_tars), preset="dacvae_buckets", source=TARS, workers=1, **settings)
        draws.shuffle(samples)
        for number in range(n_tars):
            write_tar(bench.folder / "tars" / f"{number}.tar", samples[number::n_tars])
        manifest = bench.set(partition_size=partition_size).build()
        assert keys_by_bucket(bench.release) == expected
        assert manifest.kept == len({key for keys in expected.values() for key in keys})
        outcomes.append((manifest.shards, bench.reasons()))
    assert outcomes[0] == outcomes[1]
    assert {key for key, reason in outcomes[0][1].items() if reason == "non_finite"} <= bad
