import contextlib
import os

import pytest

from speech_assets.errors import SpeechAssetsError
from speech_assets.orchestration import worker
from speech_assets.project import STATE_VARIABLE


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Seats a worker on a machine with pretended devices, and gives its environment."""
    with contextlib.ExitStack() as seats:

        def start(devices, **environment):
            with monkeypatch.context() as patch:
                patch.setattr(worker, "available_devices", lambda: devices)
                patch.setattr(os, "environ", environment)
                seats.enter_context(worker.seat(tmp_path))
            return environment

        yield start


def test_each_worker_takes_one_of_the_visible_gpus_and_one_too_many_is_refused(start):
    gpus = ["cuda:0", "cuda:1"]
    assert start(gpus, CUDA_VISIBLE_DEVICES="3,1")["CUDA_VISIBLE_DEVICES"] == "3"
    assert [start(gpus)["CUDA_VISIBLE_DEVICES"] for _ in gpus] == ["0", "1"]
    with pytest.raises(SpeechAssetsError, match="has a worker already"):
        start(gpus, CUDA_VISIBLE_DEVICES="3,1")


def test_the_workers_of_one_machine_share_no_locks(start):
    assert start(["cpu"])[STATE_VARIABLE] != start(["cpu"])[STATE_VARIABLE]


def test_a_project_without_a_cluster_has_no_workers(bench, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    status, _, err = bench.cli("worker")
    assert (status, "names no cluster" in err) == (1, True)
