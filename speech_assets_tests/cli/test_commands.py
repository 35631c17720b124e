import json
import subprocess
import sys
import wave

import duckdb
import pytest
import torch
import yaml

from speech_assets_tests.projects import run_command, run_in_process


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from speech_assets.cli import app; app(['--help'], standalone_mode=False);"
        "print(sorted({'torch', 'dagster', 'numpy', 'pyarrow', 'duckdb'} & sys.modules.keys()))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "build" in result.stdout
    assert result.stdout.endswith("[]\n")


def test_build_prints_the_contracts_json_and_nothing_else(bench):
    bench.corpus.fill(2)
    bench.corpus.add("1-1-0000", text="")
    result = run_command("-C", bench.folder, "build", "--json")
    built = json.loads(result.stdout)["speech"]
    assert result.returncode == 0
    assert (built["inputs"], built["kept"], built["dropped"], built["encoded"]) == (
        3,
        2,
        {"empty_text": 1},
        2,
    )
    assert (built["release"], built["path"]) == (bench.store.latest(), str(bench.release))
    assert "Warning" not in result.stderr

    status, out, _ = bench.cli("build")
    assert status == 0
    assert "is unchanged" in out and "0 clips encoded" in out and "empty_text" in out
    names = {}
    exec(out.splitlines()[-1], names)
    assert len(names["dataset"]["train"]) == 2


def test_decode_writes_a_wav_from_the_codebooks_asked_for(bench, tmp_path):
    bench.corpus.add("1-1-0000")
    bench.corpus.add("1-1-0001", text="")
    bench.build()
    for codebooks in (1, 3):
        output = tmp_path / f"{codebooks}.wav"
        assert bench.cli("decode", "speech", "1-1-0000", "--codebooks", codebooks, "-o", output)[0] == 0
        with wave.open(str(output)) as audio:
            assert (audio.getframerate(), audio.getnframes()) == (44100, 44 * 512)
    assert (tmp_path / "1.wav").read_bytes() != (tmp_path / "3.wav").read_bytes()
    assert "are 3 codebooks" in bench.cli("decode", "speech", "1-1-0000", "--codebooks", 4)[2]
    assert "dropped" in bench.cli("decode", "speech", "1-1-0001")[2]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"source": {"kind": "librispeech", "path": "nowhere"}}, "nowhere"),
        ({"max_token": 5}, "did you mean `max_tokens`?"),
        ({"weights": "absent.pth"}, "no weights at"),
        ({"weights": "misshapen.pth"}, "shape"),
        ({"tokenizer": "./absent"}, "no tokenizer at"),
        ({"codebooks": 10}, "has 9 codebooks"),
        ({"exclude": "absent.txt"}, "There is no file at"),
    ],
)
def test_a_mistake_ends_in_one_line_and_no_release(bench, dac_weights, settings, words):
    bench.corpus.fill(1)
    checkpoint = torch.load(dac_weights)
    checkpoint["state_dict"]["encoder.block.0.bias"] = torch.zeros(77)
    torch.save(checkpoint, bench.folder / "misshapen.pth")
    status, _, err = bench.set(**settings).cli("build")
    assert status == 1
    assert words in err
    assert len(err.splitlines()) == 1
    assert not (bench.folder / "data/speech/releases").exists()


def test_unreachable_weights_end_in_one_line(bench, monkeypatch):
    bench.corpus.fill(1)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    result = run_command("-C", bench.set(weights="descript/dac_44khz@never-cached").folder, "build")
    assert result.returncode == 1
    assert "Cannot get the weights descript/dac_44khz" in result.stderr
    assert len(result.stderr.splitlines()) == 1


def test_init_makes_a_project_and_never_overwrites_one(tmp_path):
    assert run_in_process("init", tmp_path / "new")[0] == 0
    assert {"speech_assets.yaml", "workspace.yaml", "dagster.yaml"} <= {
        p.name for p in (tmp_path / "new").iterdir()
    }
    status, _, err = run_in_process("init", tmp_path / "new")
    assert (status, "exists already" in err) == (1, True)


def test_a_librarys_fault_in_one_trial_does_not_stop_the_others(bench, monkeypatch):
    def fail(dataset):
        raise duckdb.IOException("the disk has gone")

    recipe = yaml.safe_load((bench.folder / "speech_assets.yaml").read_text())
    recipe["datasets"]["other"] = recipe["datasets"]["speech"]
    (bench.folder / "speech_assets.yaml").write_text(yaml.safe_dump(recipe))
    monkeypatch.setattr("speech_assets.stages.build.build", fail)
    status, _, complaints = bench.cli("build", "--limit", "1")
    assert status == 1
    assert all(f"error: {name}: DuckDB failed" in complaints for name in ("speech", "other"))
