import pytest

from speech_assets.errors import SpeechAssetsError
from speech_assets.project import Project

START = "datasets:\n  libri:\n    preset: dac_3cb\n    source: {kind: librispeech, path: corpus}\n"


def recipe(folder, text):
    (folder / "speech_assets.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Project(folder).recipe("libri")


def test_paths_start_from_the_recipe_and_hub_ids_stay(tmp_path):
    found = recipe(tmp_path, START + "    weights: models/dac.pth\n    tokenizer: org/name@v2\n")
    assert found.source[0].path == str(tmp_path / "corpus")
    assert found.weights == str(tmp_path / "models/dac.pth")
    assert found.tokenizer == "org/name@v2"
    assert Project(tmp_path).data_dir == str(tmp_path / "data")


def test_the_public_recipe_has_no_location_workers_or_schedule(tmp_path):
    text = START + '    weights: ./w.pth\n    exclude: out.txt\n    workers: 3\n    schedule: "0 3 * * *"\n'
    public = recipe(tmp_path, text).public()
    assert str(tmp_path) not in str(public)
    assert not {"workers", "schedule", "weights"} & public.keys()
    assert public["max_tokens"] == 4096


def test_a_recipe_saved_on_windows_reads_the_same(tmp_path):
    assert recipe(tmp_path, b"\xef\xbb\xbf" + START.replace("\n", "\r\n").encode()) == recipe(tmp_path, START)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (START + "    max_token: 10\n", 5, "did you mean `max_tokens`?"),
        (START + "    max_tokens: many\n", 5, "valid integer"),
        (START + "    gates:\n      min_faults: 3\n      max_fault: 1\n", 7, "`max_fault_share`"),
        (START + "    trim: true\n    trim: false\n", 6, "`trim` is set twice"),
        (START + "    schedule: nightly\n", 5, "not a cron schedule"),
        (START + "    timezone: Mars/Olympus\n", 5, "not a time zone"),
        (START + "    splits: {test: 0.6, validation: 0.5}\n", 5, "less than 1"),
        (START + "\ttrim: true\n", 5, "not valid YAML"),
        (START + "    trim: !!python/object/apply:os.getcwd []\n", 5, "not valid YAML"),
        (START.replace("dac_3cb", "dac3cb"), 3, "did you mean `dac_3cb`?"),
        (START.replace("preset", "presett"), 3, "did you mean `preset`?"),
        (START.replace("librispeech", "libri_speech"), 4, "did you mean `librispeech`?"),
        (START.replace("path", "pth"), 4, "did you mean `path`?"),
        (START.replace(", path: corpus", ""), 4, "it needs `path`"),
        ("datasets:\n  libri:\n    preset: dac_3cb\n", 2, "it needs a `source`"),
        ("datadir: x\n" + START, 1, "did you mean `data_dir`?"),
        (START.replace("libri:", "../up:"), 2, "letters, digits and underscores"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, line, words):
    with pytest.raises(SpeechAssetsError) as error:
        recipe(tmp_path, text)
    assert f"speech_assets.yaml:{line}:" in str(error.value)
    assert words in str(error.value)
    assert "\n" not in str(error.value)


def test_the_checkout_is_a_project_with_all_four_presets(request):
    project = Project(request.config.rootpath)
    assert len({project.recipe(name).preset for name in project.names}) == 4


def test_values_mean_what_was_typed(tmp_path):
    settings = "weights: Untrained, device: CUDA, filters: {language: {one_of: [no, 010]}}"
    text = f"datasets: {{a: {{preset: dac_3cb, source: {{kind: folder, path: b\\c}}, {settings}}}}}"
    (tmp_path / "speech_assets.yaml").write_text(text)
    recipe = Project(tmp_path).recipe("a")
    assert (recipe.weights, recipe.device, recipe.source[0].path) == ("untrained", "cuda", f"{tmp_path}/b/c")
    assert recipe.filters["language"].one_of == ("no", "010")


@pytest.mark.parametrize(
    ("place", "cause"), [("D:\\data", "Windows path"), ("$SCRATCH/data", "not expanded")]
)
def test_a_location_that_would_become_an_odd_folder_is_refused(tmp_path, place, cause):
    (tmp_path / "speech_assets.yaml").write_text(f"data_dir: {place}\ndatasets: {{}}")
    with pytest.raises(SpeechAssetsError, match=f":1: data_dir: .*{cause}"):
        Project(tmp_path)
