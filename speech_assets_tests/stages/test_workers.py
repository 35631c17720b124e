import time

from speech_assets.stages.workers import Workers


def test_results_come_in_order_though_the_first_is_the_last_to_finish(tmp_path):
    def task(number, device):
        deadline = time.monotonic() + 60
        while number == 0 and not (tmp_path / "5").exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        (tmp_path / str(number)).touch()
        return number, (tmp_path / "5").exists()

    results = list(Workers("cpu", 2).in_order(task, range(6)))
    assert [number for number, _ in results] == list(range(6))
    assert results[0] == (0, True)
