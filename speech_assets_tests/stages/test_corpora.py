"""The real corpora, built."""

import csv
import json

import datasets
import pytest

from speech_assets.errors import SpeechAssetsError
from speech_assets_tests.projects import run_card, run_in_process


def test_librispeech_opens_with_datasets_and_its_card_runs(make_bench, shared_data):
    bench = make_bench(source={"kind": "librispeech", "path": shared_data / "librispeech"})
    manifest = bench.build()
    assert (manifest.inputs, manifest.kept, manifest.dropped, bench.encoded) == (
        107,
        98,
        {"too_many_tokens": 9},
        98,
    )
    opened = datasets.load_dataset(str(bench.release))
    assert {name: len(split) for name, split in opened.items()} == {"validation": 3, "test": 95}
    names = run_card(bench.release)
    assert len(names["audio"]) == names["row"]["n_audio_frames"] * 512
    assert names["tokenizer"](names["row"]["prompt"])["input_ids"] == names["row"]["input_ids"]


def test_common_voice_drops_41_rows_for_their_votes(make_encodec_bench, shared_data):
    corpus = shared_data / "common_voice/cv-corpus-6.1-2020-12-11/en"
    bench = make_encodec_bench(source={"kind": "common_voice", "path": corpus})
    manifest = bench.build()
    assert (manifest.inputs, manifest.dropped["votes"]) == (50, 41)
    story = json.loads(bench.cli("why", "speech", "common_voice_en_78545", "--json")[1])
    assert story["reason"] == "votes"
    assert "2 up" in story["detail"] and "1 down" in story["detail"]
    kept = [row for row in bench.ledger().values() if row["reason"] is None]
    assert len(kept) >= 8
    # Each is trimmed, and what is left is long enough for its sentence at the quickest that people speak.
    assert all(len(row["text"]) / 25 < row["duration_s"] < row["source_duration_s"] for row in kept)
    assert len(run_card(bench.release)["audio"]) > 24_000


@pytest.mark.parametrize(
    ("corpus", "kept"),
    [
        ("ljspeech", 8),
        ("manifests/lhotse/test/fixtures/ljspeech/cuts.json", 2),
        ("manifests/lhotse/test/fixtures/ami/cuts.json", 1),
    ],
)
def test_init_writes_a_recipe_that_builds(tmp_path, shared_data, dac_weights, corpus, kept):
    options = "--weights", dac_weights, "--tokenizer", "openai-community/gpt2"
    assert run_in_process("init", tmp_path, shared_data / corpus, *options)[0] == 0
    status, out, err = run_in_process("-C", tmp_path, "build", "--json")
    assert status == 0, err
    [built] = json.loads(out).values()
    assert built["kept"] >= kept


def test_every_audio_format_builds_from_a_manifest(bench, shared_data):
    audio = [path for path in (shared_data / "formats").rglob("*.*") if "LICENSE" not in path.name]
    with (bench.folder / "all.csv").open("w") as file:
        csv.writer(file).writerows([("id", "audio", "text"), *((path.name, path, "words") for path in audio)])
    manifest = bench.set(
        source={"kind": "manifest", "path": "all.csv"}, duplicates="keep", max_tokens=65536
    ).build()
    assert (manifest.kept, manifest.dropped) == (len(audio), {})


def test_the_nemo_manifest_is_re_rooted_and_stops_at_the_fault_gate(bench, shared_data):
    source = {"kind": "manifest", "path": shared_data / "manifests/nemo/val_manifest.json"}
    with pytest.raises(SpeechAssetsError, match="reroot"):
        bench.set(source=source).build()
    bench.set(
        source={**source, "reroot": {"/home/cloud-user/Downloads/ASR": shared_data / "manifests/nemo"}},
        max_tokens=8192,
    )
    with pytest.raises(SpeechAssetsError, match="52 of 57 inputs were lost to faults"):
        bench.build()
    manifest = bench.set(gates={"max_fault_share": 1}).build()
    assert (manifest.kept, manifest.dropped) == (5, {"missing_audio": 52})


def test_a_lhotse_set_of_shell_commands_is_refused(bench, shared_data):
    path = shared_data / "manifests/lhotse/test/fixtures/mini_librispeech/lhotse"
    with pytest.raises(SpeechAssetsError, match="shell command"):
        bench.set(source={"kind": "lhotse", "path": path}).build()


def test_a_manifest_as_people_save_it_gives_the_same_release(bench):
    ids = bench.corpus.fill(3)
    rows = [(str(bench.corpus.audio(name).relative_to(bench.folder)), f"Words, {name}") for name in ids]
    clean = "audio,text\n" + "".join(f'{path},"{text}"\n' for path, text in rows)
    saved = "\ufeffMy recordings\r\n\r\nAudio;TEXT\r\n" + "".join(f"{p};{t}\r\n;\r\n" for p, t in rows[::-1])
    bench.set(source={"kind": "manifest", "path": "list.csv"})
    releases = []
    for content in (clean, saved.replace("/", "\\")):
        (bench.folder / "list.csv").write_bytes(content.encode())
        releases.append(bench.build())
    assert releases[0].kept == 3
    assert releases[0] == releases[1]


def test_several_sources_are_filtered_and_their_columns_travel(bench):
    ids = bench.corpus.fill(4)
    lines = [
        {"id": f"m{n}", "audio": str(bench.corpus.audio(ids[n])), "text": text, "dnsmos": score}
        for n, (text, score) in enumerate([("fine", 3), ("noisy", 2.9), ("x" * 99, 4), ("unscored", None)])
    ]
    for name, part in (("a", lines[:2]), ("b", lines[2:])):
        (bench.folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, part)))
    bench.set(
        source=[{"kind": "manifest", "path": f"{name}.jsonl"} for name in "ab"],
        filters={"dnsmos": {"min": 3}},
        max_chars_per_s=30,
        extra_columns=["id", "dnsmos:float"],
    ).build()
    ledger = bench.ledger()
    assert [(ledger[n]["value"], ledger[n]["setting"]) for n in ("m1", "m2", "m3")] == [
        (2.9, "filters.dnsmos.min"),
        (198, "max_chars_per_s"),
        (None, "filters.dnsmos"),
    ]
    [row] = datasets.load_dataset(str(bench.release), split="train")
    assert (row["id"], row["dnsmos"]) == ("m0", 3.0)
