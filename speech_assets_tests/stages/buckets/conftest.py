import pytest

from speech_assets_tests.projects import Workbench

TARS = {"kind": "latent_tars", "path": "tars"}


@pytest.fixture(scope="session")
def dacvae_weights(tmp_path_factory):
    from speech_assets_tests.codecs.checkpoints import narrow_dacvae

    return narrow_dacvae(tmp_path_factory.mktemp("weights"))


@pytest.fixture
def tar_bench(tmp_path):
    """A project over the folder `tars`, with few buckets."""
    return Workbench(
        tmp_path / "project", preset="dacvae_buckets", source=TARS, attributes=["Age"], workers=1
    )


@pytest.fixture
def audio_bench(tmp_path, dacvae_weights):
    recipe = {"preset": "dacvae_buckets", "weights": dacvae_weights, "attributes": ["Age"], "workers": 1}
    return Workbench(tmp_path / "project", **recipe)
