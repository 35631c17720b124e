import numpy as np
import pytest

from speech_assets.reference.agreement import Reference, compare


def judge(changed=(), near_ties=(), frames=4000, reach=0):
    """Three codebooks, with ours changed at some (codebook, frame)."""
    theirs = np.zeros((3, frames), np.int64)
    ours, margins = theirs.astype(np.int16), np.ones(theirs.shape)
    for place in changed:
        ours[place] = 1
    for place in near_ties:
        margins[place] = 1e-6
    return compare([ours], [Reference(theirs, margins, reach)])


def test_equal_codes_are_exact():
    assert str(judge()) == "exact: 12,000 of 12,000 codes equal (100.000%)"


def test_a_difference_must_start_at_a_near_tie():
    assert not judge([(1, 5)]).exact
    assert judge([(1, 5), (2, 5)], near_ties=[(1, 5)]).exact
    assert judge([(0, 5), (1, 5)], near_ties=[(1, 5)]).unexplained == 1
    assert judge([(1, 5), (2, 6)], near_ties=[(1, 5)]).unexplained == 1


def test_a_semantic_code_explains_later_acoustic_ones_as_far_as_it_reaches():
    later = [(1, 4), (1, 5), (2, 8), (1, 9), (0, 6)]
    assert [judge([(0, 5), place], [(0, 5)], reach=3).unexplained for place in later] == [1, 0, 0, 1, 1]


def test_more_than_one_code_in_a_thousand_is_not_exact_even_at_near_ties():
    places = [(2, frame) for frame in range(13)]
    assert judge(places[:12], places).exact
    assert not judge(places, places).exact


@pytest.mark.parametrize(("factor", "exact"), [(1 + 5e-5, True), (1 + 2e-4, False), (np.nan, False)])
def test_latents_are_judged_by_the_worst_clips_relative_error(factor, exact):
    latents = np.random.default_rng(0).random((5, 8))
    assert compare([latents, latents * factor, latents], [Reference(latents, np.empty(0))] * 3).exact == exact


def test_another_shape_or_nothing_at_all_is_not_exact():
    codes = np.zeros((2, 9), np.int16)
    reference = Reference(codes, np.ones(codes.shape))
    assert "not exact: 1 of 2 clips have another shape" in str(
        compare([codes, codes[:, 1:]], [reference] * 2)
    )
    assert str(compare([], [])) == "not exact: nothing was compared"
