from collections import Counter

import pytest

from speech_assets.audio.decode import decode
from speech_assets.blobs import stamp
from speech_assets.errors import SpeechAssetsError
from speech_assets.sources.recognize import recognize
from speech_assets_tests.sources.corpora import read, reasons, write

LHOTSE = "manifests/lhotse/test/fixtures"


@pytest.mark.parametrize(
    ("folder", "kind", "n_samples", "n_usable"),
    [
        ("librispeech", "librispeech", 107, 107),
        ("common_voice/cv-corpus-6.1-2020-12-11", "common_voice", 50, 9),
        ("ljspeech", "ljspeech", 8, 8),
        (f"{LHOTSE}/ljspeech", "lhotse", 2, 2),
        (f"{LHOTSE}/ami", "lhotse", 2, 2),
        ("manifests/nemo", "manifest", 57, 5),
    ],
)
def test_each_corpus_is_recognized_and_read(shared_data, folder, kind, n_samples, n_usable):
    settings = recognize(shared_data / folder)
    samples = read(**settings)
    usable = [s for s in samples if not s.drop and s.text and stamp(s.audio.blob.path)]
    assert (settings["kind"], len(reasons(samples)), len(usable)) == (kind, n_samples, n_usable)
    assert all(decode(sample.audio, 60).duration_s >= 1 for sample in usable[:5])


def test_common_voice_drops_for_votes_and_undoes_csv_quoting(shared_data):
    samples = {
        s.id: s for s in read("common_voice", shared_data / "common_voice/cv-corpus-6.1-2020-12-11/en")
    }
    assert Counter(reasons(samples.values()).values()) == {"votes": 41, None: 9}
    assert samples["common_voice_en_23557246"].text == 'He saw cinema as "plastic art in motion".'
    assert "2 up and 1 down" in samples["common_voice_en_78545"].drop.detail


def test_every_release_of_common_voice_gives_a_sample_a_line(shared_data):
    tables = list(shared_data.glob("common_voice/heads/*/*/*.tsv"))
    assert len(tables) == 4
    for table in tables:
        header, *rows = (line.split("\t") for line in table.read_text().splitlines())
        samples = read("common_voice", table)
        assert samples == read("common_voice", table.parent)
        assert set(reasons(samples).values()) <= {None, "votes"}
        sentences = [row[header.index("sentence")].replace('"', "").strip() for row in rows]
        assert [s.text.replace('"', "").strip() for s in samples] == sentences


def test_every_format_has_its_own_id_in_a_manifest(shared_data, tmp_path):
    table = "audio,text\n" + "".join(f"{path},words\n" for path in shared_data.glob("formats/*/*.*"))
    samples = read("manifest", write(tmp_path, {"m.csv": table}) / "m.csv")
    assert list(reasons(samples).values()) == [None] * 12


def test_the_nemo_manifest_belongs_to_another_machine(shared_data):
    with pytest.raises(SpeechAssetsError, match=r'another machine.*"/home/cloud-user/Downloads/ASR": '):
        read("manifest", shared_data / "manifests/nemo/val_manifest.json")


def test_lhotse_commands_are_refused(shared_data):
    with pytest.raises(
        SpeechAssetsError, match=r"recordings\.jsonl\.gz:1 gives its audio as a shell command"
    ):
        read("lhotse", shared_data / LHOTSE / "mini_librispeech")
