import pytest

from speech_assets_tests.lineage.mixed import mixed_project


@pytest.fixture(scope="package")
def mixed(tmp_path_factory, dac_weights):
    return mixed_project(tmp_path_factory.mktemp("mixed"), dac_weights)
