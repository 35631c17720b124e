import pytest
from hypothesis import given
from hypothesis import strategies as st

from speech_assets.errors import SpeechAssetsError
from speech_assets.sample import Audio, Blob
from speech_assets.sources.paths import short_names
from speech_assets_tests.sources.corpora import WAV, jsonl, read, reasons, write


@pytest.fixture
def manifest(tmp_path):
    def samples(content, name="m.csv", **settings):
        return read("manifest", write(tmp_path, {name: content, "w/a.wav": WAV}) / name, **settings)

    return samples


def test_columns_fill_the_sample_and_the_rest_travel_with_it(manifest):
    [sample] = manifest(
        "ID,Audio,Text,Speaker ID,Split,Language,dnsmos,note\n007,w/a.wav,12,03,Dev,de,3.5,\n"
    )
    assert (sample.id, sample.text, sample.speaker, sample.split) == ("007", "12", "03", "validation")
    assert sample.extra == {"dnsmos": 3.5, "language": "de"}


def test_columns_can_be_mapped_and_must_then_exist(manifest):
    table = "clip,words,text\nw/a.wav,right,wrong\n"
    [sample] = manifest(table, columns={"audio": "clip", "text": "Words"}, split="test")
    assert (sample.text, sample.split, sample.extra) == ("right", "test", {"text": "wrong"})
    with pytest.raises(SpeechAssetsError, match=r"no speaker column .named `who`"):
        manifest(table, columns={"audio": "clip", "speaker": "who"})


def test_an_empty_offset_is_the_start(manifest):
    [sample] = manifest("audio,text,offset,duration\nw/a.wav,t,,2\n")
    assert (sample.audio.start_s, sample.audio.duration_s) == (0, 2)


def test_a_column_can_be_told_to_mean_nothing(manifest):
    [sample] = manifest("audio,text,start\nw/a.wav,t,812.5\n", columns={"offset": None})
    assert (sample.id, sample.audio.start_s, sample.extra) == ("a", 0, {"start": 812.5})


def test_every_spelling_of_a_path_is_the_same_clip(manifest, tmp_path):
    spellings = [
        "w\\a.wav",
        "./w//a.wav",
        "x/../w/a.wav",
        f"{tmp_path}/w/a.wav",
        f"file://{tmp_path}/w/a.wav",
    ]
    samples = manifest("audio,text\n" + "".join(f"{path},t\n" for path in spellings))
    assert {(s.id, s.audio) for s in samples} == {("a", Audio(Blob(f"{tmp_path}/w/a.wav")))}


def test_namesakes_keep_what_tells_them_apart(manifest):
    table = "audio,text\n" + "".join(
        f"w/{name},t\n" for name in ("a.wav", "x/1.wav", "y/1.wav", "s.wav", "s.mp3")
    )
    assert [s.id for s in manifest(table)] == ["a", "x/1", "y/1", "s.wav", "s.mp3"]
    assert manifest(table, id_folders=1)[0].id == "w/a"


@given(
    st.sets(st.lists(st.sampled_from(["a", "ab", "b.wav", "b.mp3"]), min_size=1, max_size=3).map("/".join))
)
def test_ids_are_distinct_and_ignore_the_corpus_location(paths):
    here = short_names(f"/data/{path}.wav" for path in sorted(paths))
    there = short_names(f"s3://bucket/a/{path}.wav" for path in sorted(paths))
    assert list(here.values()) == list(there.values())
    assert len(set(here.values())) == len(paths)


def test_an_offset_makes_a_segment_and_a_duration_alone_does_not(manifest):
    spans = [{"duration": 9.1}, {"offset": 1.5, "duration": 2}, {"start": 4, "end": 6.5, "channel": 1}]
    samples = manifest(jsonl({"audio_filepath": "w/a.wav", "text": "t", **span} for span in spans), "m.json")
    assert [(s.id, s.unit, s.audio.start_s, s.audio.duration_s, s.audio.channel) for s in samples] == [
        ("a", None, 0, None, None),
        ("a_00001500", "a", 1.5, 2, None),
        ("a_ch1_00004000", "a", 4, 2.5, 1),
    ]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"text": None}, "missing_text"),
        ({"text": ["a"]}, "bad_row"),
        ({"audio": ""}, "bad_row"),
        ({"audio": "a\0.wav"}, "bad_row"),
        ({"audio": "a/" * 3000}, "bad_row"),
        ({"audio": "https://corpus.invalid/a.wav"}, "bad_row"),
        ({"audio": "s3://bucket/a::memory://b"}, "bad_row"),
        ({"offset": "1:30"}, "bad_row"),
        ({"offset": -1}, "bad_row"),
        ({"offset": 2, "end": 1}, "bad_row"),
    ],
)
def test_a_bad_row_is_a_drop_with_its_line(manifest, fields, reason):
    good = {"audio": "w/a.wav", "text": "t"}
    first, bad, last = manifest(jsonl([good, good | fields, good]), "m.jsonl")
    assert (first.drop, bad.drop.reason, last.drop) == (None, reason, None)
    assert bad.id
    assert bad.origin.endswith("m.jsonl:2")


@pytest.mark.parametrize("command", ["touch {} |", "pipe:touch {}"])
def test_a_command_is_refused_and_not_run(manifest, tmp_path, command):
    with pytest.raises(SpeechAssetsError, match=r"m\.csv:3 gives its audio as a shell command"):
        manifest(f"audio,text\nw/a.wav,t\n{command.format(tmp_path / 'ran')},t\n")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("old", ["/home/nobody-here/corpus", "D:\\corpus"])
def test_paths_of_another_machine_say_so_and_can_be_rerooted(manifest, tmp_path, old):
    table = f"audio,text\n{old}/w/a.wav,t\n"
    with pytest.raises(SpeechAssetsError, match=rf'another machine.*reroot: {{".*corpus": "{tmp_path}"}}'):
        manifest(table)
    foreign, _ = manifest(table + "w/a.wav,t\n")
    assert (foreign.drop.reason, foreign.drop.setting) == ("missing_audio", "reroot")
    [sample] = manifest(table, reroot={old: str(tmp_path)})
    assert (sample.id, sample.audio.blob.path) == ("a", f"{tmp_path}/w/a.wav")


def test_relative_paths_can_start_elsewhere(manifest, tmp_path):
    with pytest.raises(SpeechAssetsError, match="`root`"):
        manifest("audio,text\na.wav,t\n")
    assert reasons(manifest("audio,text\na.wav,t\n", root=str(tmp_path / "w"))) == {"a": None}
