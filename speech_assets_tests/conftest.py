import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("OMP_NUM_THREADS", "1")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real corpora beside the checkout."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the real corpora are not at ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session", autouse=True)
def scratch_caches(tmp_path_factory):
    """Keeps what `datasets` unpacks, and Dagster's history, out of the home folder."""
    os.environ["HF_DATASETS_CACHE"] = str(tmp_path_factory.mktemp("datasets"))
    os.environ.pop("DAGSTER_HOME", None)


@pytest.fixture(scope="session")
def dac_weights(tmp_path_factory):
    from speech_assets_tests.codecs.checkpoints import narrow_dac

    return narrow_dac(tmp_path_factory.mktemp("weights"))


@pytest.fixture
def make_bench(tmp_path, dac_weights):
    """Makes a `dac_3cb` project, unless told otherwise, with an empty corpus in LibriSpeech's layout."""
    from speech_assets_tests.projects import GPT2, Workbench

    def make(folder="project", **settings):
        recipe = {"preset": "dac_3cb", "weights": dac_weights, "tokenizer": GPT2, "workers": 1}
        return Workbench(tmp_path / folder, **{**recipe, **settings})

    return make


@pytest.fixture
def bench(make_bench):
    return make_bench()


@pytest.fixture(scope="session")
def encodec_weights(tmp_path_factory):
    from speech_assets_tests.codecs.narrow_encodec import narrow_encodec

    return narrow_encodec(tmp_path_factory.mktemp("weights"))


@pytest.fixture
def make_encodec_bench(make_bench, encodec_weights):
    return lambda **settings: make_bench(preset="common_voice_encodec", weights=encodec_weights, **settings)


@pytest.fixture(scope="session")
def dualcodec_weights(tmp_path_factory):
    from speech_assets_tests.codecs.narrow_dualcodec import narrow_dualcodec

    return narrow_dualcodec(tmp_path_factory.mktemp("weights"))


@pytest.fixture
def album(tmp_path, dualcodec_weights):
    """A `cc3m_dualcodec` project with no captions yet."""
    from speech_assets_tests.albums import Album

    return Album(tmp_path / "project", dualcodec_weights)


@pytest.fixture
def make_plain_bench(make_encodec_bench):
    """A project that keeps the tones that trimming would not take for speech."""
    return lambda **settings: make_encodec_bench(trim=False, **settings)
