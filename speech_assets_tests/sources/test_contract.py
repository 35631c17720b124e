"""What every source promises."""

import subprocess
import sys

import fsspec
import msgspec
import pytest

from speech_assets import blobs
from speech_assets.audio.decode import decode
from speech_assets.errors import SpeechAssetsError
from speech_assets.sample import Archive, Sample
from speech_assets.sources import SOURCES
from speech_assets.sources.recognize import recognize
from speech_assets_tests.sources.corpora import AUDIO, TEXTS, as_bytes, layouts, read, write

LAYOUTS = layouts(list(TEXTS))
every_kind = pytest.mark.parametrize("kind", LAYOUTS)


def entry(kind, folder):
    return f"{folder}/list.jsonl" if kind == "manifest" else str(folder)


def essence(samples):
    return {s.id: (s.text, s.speaker, s.split, s.unit, s.extra, blobs.read(s.audio.blob)) for s in samples}


def test_every_source_of_audio_is_under_contract():
    assert set(SOURCES.built_in) - set(LAYOUTS) == {"latent_tars"}


@every_kind
def test_each_clip_comes_once_with_its_own_text_and_audio(tmp_path, kind):
    samples = read(kind, entry(kind, write(tmp_path, LAYOUTS[kind])))
    assert sorted((s.id, s.text, s.drop) for s in samples) == [(*pair, None) for pair in TEXTS.items()]
    for sample in samples:
        assert blobs.read(sample.audio.blob) == AUDIO[sample.id]
        assert decode(sample.audio, 1).duration_s == 0.1
        assert sample.origin.startswith(str(tmp_path))
        assert msgspec.json.decode(msgspec.json.encode(sample), type=Sample) == sample


@every_kind
def test_nothing_depends_on_place_or_order(tmp_path, kind):
    here = entry(kind, write(tmp_path / "test" / "a [1]", LAYOUTS[kind]))
    there = entry(kind, write(tmp_path / "é", layouts(list(TEXTS)[::-1])[kind]))
    for name, content in LAYOUTS[kind].items():
        fsspec.filesystem("memory").pipe(f"{tmp_path}/{name}", as_bytes(content))
    places = [here, there, entry(kind, f"memory://{tmp_path}")]
    sources = [SOURCES.load(kind)(path=place) for place in places]
    archives = [[item.name for item in source.scan() if isinstance(item, Archive)] for source in sources]
    first, *others = [essence(read(kind, place)) for place in places]
    assert others == [first, first]
    assert archives[0] == archives[1] == archives[2]
    assert sources[0].public() == sources[1].public()
    assert sources[0].public()["kind"] == kind


@every_kind
def test_a_wrong_path_is_one_clear_error(tmp_path, kind):
    for path in (tmp_path / "nowhere", tmp_path):
        with pytest.raises(SpeechAssetsError, match=str(path)):
            read(kind, path)


@every_kind
def test_hidden_files_are_not_samples(tmp_path, kind):
    files = LAYOUTS[kind]
    shadows = {"/._".join(f"./{name}".rsplit("/", 1)): b"\0\5\26\7" for name in files}
    assert len(read(kind, entry(kind, write(tmp_path, files | shadows)))) == len(TEXTS)


@every_kind
def test_the_layout_is_recognized(tmp_path, kind):
    write(tmp_path, LAYOUTS[kind] | {"README.txt": "About", "info.json": {"version": 1}})
    settings = recognize(tmp_path)
    assert settings == {"kind": kind, "path": entry(kind, tmp_path)}
    assert sorted(sample.id for sample in read(**settings)) == list(TEXTS)


def test_loading_a_source_imports_no_heavy_library():
    code = (
        "import sys; from speech_assets.sources import SOURCES;"
        f"[SOURCES.load(kind) for kind in {list(LAYOUTS)}];"
        "print({'pyarrow', 'duckdb', 'av', 'numpy', 'fsspec', 'huggingface_hub'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
