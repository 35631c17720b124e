"""The quick reader of a tar's JSON gives what the plain one does, whatever record it has learnt from."""

import json

from hypothesis import example, given, settings
from hypothesis import strategies as st

from speech_assets.sample import Blob, Rejected
from speech_assets.sources import scores
from speech_assets.sources.latent_tars import COLUMNS
from speech_assets.sources.members import Group
from speech_assets.sources.tar_records import Records
from speech_assets_tests import latents

NAMES = ["text", "Text", "speaker_id", "target_duration", "mood", '"caption"', scores.FIELD]
plain = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats() | st.text(max_size=3)
scored = st.builds(lambda value: latents.scores(Anger=value), st.floats(0, 4) | plain)
values = plain | st.lists(plain, max_size=2) | scored | st.just({"anger": 3})


@st.composite
def tars(draw):
    """Mostly records of the same keys."""
    usual = st.fixed_dictionaries(
        {name: scored if name == scores.FIELD else values for name in draw(st.sets(st.sampled_from(NAMES)))}
    )
    odd = st.dictionaries(st.sampled_from(NAMES), values, max_size=3) | plain
    return draw(st.lists(usual | usual | odd, min_size=2, max_size=5))


def told(row):
    try:
        packed = scores.pack(row.fields.pop(scores.FIELD, None))
    except Rejected as rejected:
        packed = rejected.drop
    return json.dumps(row.fields, sort_keys=True), json.dumps(row.extra), row.problem, packed


@settings(max_examples=200)
@given(tars())
@example([{"text": "a", scores.FIELD: latents.scores(Anger=n)} for n in (1, 2.5, None, 0)])
@example([{"text": "a", "mood": 1, "age": 2}, {"text": "b", "age": 3, "mood": 4}])
def test_it_agrees_with_the_plain_reader(tar):
    records = Records(COLUMNS)
    for record in tar:
        content = json.dumps(record).encode()
        group = Group("k", "t.tar:k", {"json": Blob("t.tar")}, reader=lambda _, n, whole=content: whole[:n])
        assert told(records.row(group)) == told(group.row(COLUMNS))
