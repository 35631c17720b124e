import csv
import io
import json
import tarfile

import pyarrow.parquet as pq
import pytest
from PIL import Image

from speech_assets.audio.decode import decode
from speech_assets.demo.corpora import make_corpora
from speech_assets.sample import Audio, Blob, Rejected
from speech_assets.scoring.names import EMOTIONS, SCORES


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "corpora"
    make_corpora(folder)
    return folder


def outcome(file):
    """A clip's duration, or the reason for dropping it."""
    try:
        return decode(Audio(Blob(str(file))), 60).duration_s
    except Rejected as rejected:
        return rejected.drop.reason


def librispeech_files(corpora):
    return {
        line.split()[0]: transcript.with_name(f"{line.split()[0]}.flac")
        for transcript in corpora.glob("LibriSpeech/*/*/*/*.trans.txt")
        for line in transcript.read_text().splitlines()
    }


def test_librispeech_has_a_dozen_good_clips_and_four_that_deserve_dropping(corpora):
    files = librispeech_files(corpora)
    outcomes = {sample_id: outcome(file) for sample_id, file in files.items()}
    assert 16 < outcomes.pop("90001-1-0004") < 20
    assert outcomes.pop("90001-1-0005") == outcomes["90001-1-0000"]
    assert files["90001-1-0005"].read_bytes() == files["90001-1-0000"].read_bytes()
    assert outcomes.pop("90002-2-0004") == "truncated_audio"
    assert outcomes.pop("90002-2-0005") == "missing_audio"
    assert len(outcomes) == 12
    assert all(1 < duration_s < 3 for duration_s in outcomes.values())
    assert sum(outcomes.values()) < 22


def test_every_librispeech_sample_has_synthetic_scores_and_some_a_strong_emotion(corpora):
    rows = [json.loads(line) for line in (corpora / "scores.jsonl").read_text().splitlines()]
    assert {row["id"] for row in rows} == librispeech_files(corpora).keys()
    assert all(row.keys() == {"id", "caption", *SCORES} and "Synthetic" in row["caption"] for row in rows)
    assert sum(max(row[name] for name in EMOTIONS) >= 2.5 for row in rows) == 6


def test_common_voice_has_mp3s_bad_votes_and_an_empty_file(corpora):
    folder = corpora / "common_voice" / "en"

    def rows(table):
        lines = (folder / f"{table}.tsv").read_text().splitlines()
        return list(csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))

    assert rows("train") + rows("dev") + rows("test") == rows("validated")
    voted_in = [row for row in rows("validated") if int(row["up_votes"]) > 2 and row["down_votes"] == "0"]
    outcomes = [outcome(folder / "clips" / row["path"]) for row in voted_in]
    outcomes.remove("empty_audio")
    assert (len(rows("validated")), len(voted_in)) == (10, 8)
    assert 15 < sum(outcomes) < 22


def test_cc3m_has_a_failed_download_and_a_corrupt_image(corpora):
    records = pq.read_table(corpora / "cc3m" / "00000.parquet").to_pylist()
    with tarfile.open(corpora / "cc3m" / "00000.tar") as tar:
        members = {member.name: tar.extractfile(member).read() for member in tar}
    downloaded = [record for record in records if record["status"] == "success"]
    assert (len(records), len(downloaded), len(members)) == (9, 8, 24)
    corrupt = []
    for record in downloaded:
        key = record["key"]
        assert (json.loads(members[f"{key}.json"]), members[f"{key}.txt"].decode()) == (
            record,
            record["caption"],
        )
        try:
            assert Image.open(io.BytesIO(members[f"{key}.jpg"])).convert("RGB").width == record["width"]
        except OSError:
            corrupt.append(key)
    assert corrupt == ["000000005"]


@pytest.mark.parametrize("corpus", ["LibriSpeech", "common_voice/en", "cc3m"])
def test_each_corpus_says_that_it_is_synthetic(corpora, corpus):
    assert (corpora / corpus / "README.md").read_text().startswith("Synthetic data")


def test_the_corpora_repeat_exactly(corpora, tmp_path):
    def contents(folder):
        return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}

    make_corpora(tmp_path)
    assert contents(tmp_path) == contents(corpora)
