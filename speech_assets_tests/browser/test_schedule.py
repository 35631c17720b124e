import json
import shutil
import sys

import pytest

from speech_assets.stages.scan import last_scan
from speech_assets_tests.browser.dagster_ui import serving
from speech_assets_tests.projects import run_command

pytestmark = pytest.mark.browser


def test_a_tick_encodes_only_new_audio_and_gives_the_bytes_of_a_fresh_build(make_bench):
    bench = make_bench(partition_size=3, schedule="* * * * *")
    ids = bench.corpus.fill(24)
    assert run_command("-C", bench.folder, "build").returncode == 0
    before, built = bench.release, len(last_scan(bench.store).partitions)
    bench.corpus.add("10-7-0100")
    bench.corpus.add(ids[9], seed=1)
    bench.corpus.remove(ids[-1])

    with serving(bench.folder, [sys.executable, "-m", "dagster", "dev"]) as ui:
        tick = ui.ended("speech_refresh")[0]
        assert (tick.is_success, tick.tags["dagster/schedule_name"]) == (True, "speech_schedule")
        assert ui.clips_encoded() == 24 + 2
        assert len(ui.runs("speech_partition")) - built <= 3 < built

    found = json.loads(bench.cli("diff", "speech", "--json")[1])
    changes = {sample["id"]: sample["change"] for sample in found["samples"]}
    assert changes == {"10-7-0100": "added", ids[9]: "changed", ids[-1]: "removed"}
    shards = [path.relative_to(bench.release) for path in bench.release.glob("data/*")]
    linked = [
        name for name in shards if (before / name).exists() and (before / name).samefile(bench.release / name)
    ]
    assert len(linked) == found["shards"]["unchanged"] >= len(shards) - 3

    fresh = make_bench("fresh", partition_size=3)
    shutil.copytree(bench.corpus.folder, fresh.corpus.folder)
    fresh.build()
    assert fresh.release_bytes() == bench.release_bytes()
