import subprocess
import sys

import dagster as dg
import pytest
import yaml

from speech_assets.orchestration import refresh
from speech_assets.orchestration.automation import UNSCANNED
from speech_assets.orchestration.driver import QUIET, open_instance
from speech_assets.orchestration.graph import definitions
from speech_assets.orchestration.processes import PROCESS_TAG, close_orphaned_runs, note_process
from speech_assets.project import Project
from speech_assets.stages.scan import last_scan
from speech_assets.stages.tokenized import Tokenized


class Deployment:
    """A project's definitions and instance, with the daemon's part played by hand."""

    def __init__(self, bench, instance):
        self.instance, self.cursor = instance, None
        self.graph = definitions(Project(bench.folder))

    def run(self, purpose, config=QUIET, **options):
        job = self.graph.resolve_job_def(f"speech_{purpose}")
        return job.execute_in_process(config, self.instance, raise_on_error=False, **options)

    def tick(self):
        context = dg.build_sensor_context(self.instance, self.cursor, resources=self.graph.resources)
        tick = self.graph.resolve_sensor_def("speech_finish").evaluate_tick(context)
        self.cursor = tick.cursor
        return tick.skip_message or len(tick.run_requests)

    def jobs_run(self):
        return [run.job_name.removeprefix("speech_") for run in reversed(self.instance.get_runs())]

    def shown(self, stage):
        event = self.instance.get_latest_materialization_event(dg.AssetKey(["speech", stage]))
        return {name: entry.value for name, entry in event.asset_materialization.metadata.items()}

    def started(self, purpose):
        job = self.graph.resolve_job_def(f"speech_{purpose}")
        return self.instance.create_run_for_job(job, status=dg.DagsterRunStatus.STARTED, tags=job.tags)


@pytest.fixture
def ui(bench):
    bench.set(schedule="0 3 * * *", timezone="Europe/Berlin").corpus.fill(3)
    with open_instance(Project(bench.folder)) as instance:
        yield Deployment(bench, instance)


def failure(result):
    return result.get_step_failure_events()[0].event_specific_data.error.message


def test_the_sensor_follows_up_each_scan_once_and_waits_for_other_work(bench, ui):
    assert ui.tick() == "No scan is waiting."
    assert ui.instance.get_dynamic_partitions("speech") == [UNSCANNED]
    assert ui.run("scan").success
    with refresh.attending(bench.dataset()):
        assert ui.tick() == "A build is at work."
    other = ui.started("partition")
    assert "in flight" in ui.tick()
    ui.instance.report_run_canceled(other)
    assert [ui.tick(), ui.tick()] == [1, "No scan is waiting."]
    ui.instance.report_run_canceled(ui.run("scan").dagster_run)
    assert "cancelled" in ui.tick()


def test_a_refresh_publishes_only_what_has_changed_and_shows_it(bench, ui):
    ui.tick()
    assert ui.run("refresh").success
    assert ui.run("refresh").success
    assert ui.jobs_run() == ["refresh", "scan", "partition", "publish", "refresh", "scan"]
    assert UNSCANNED not in ui.instance.get_dynamic_partitions("speech")
    assert ui.tick() == "No scan is waiting."

    arriving = bench.corpus.add("12-7-0100", seconds=2)
    whole = arriving.read_bytes()
    arriving.write_bytes(whole[: len(whole) // 2])
    assert ui.run("refresh").success
    assert bench.reasons() == {"12-7-0100": "truncated_audio"}
    told = ui.run("why", {"sample": "12-7-0100.flac"}).all_node_events
    [output] = [event.step_output_data for event in told if event.is_successful_output]
    assert "ends after" in output.metadata["verdict"].value

    arriving.write_bytes(whole)
    assert ui.run("refresh").success
    shown = ui.shown("published")
    assert (bench.reasons(), ui.shown("encoded")["clips encoded now"]) == ({}, 1)
    assert shown["changes"].startswith("1 added, 0 removed, 0 changed")
    assert shown["report"].endswith(f"/speech/{bench.store.latest()}/")
    assert all("data:image/png" in shown[plot] for plot in ("durations", "token lengths", "codebook use"))


def test_a_failed_partition_is_tried_again_at_the_next_refresh(bench, ui, monkeypatch):
    def full(*arguments):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Tokenized, "run", full)
        assert "No space left" in failure(ui.run("refresh"))
    assert "1 partitions failed" in failure(ui.run("publish"))
    assert ui.tick() == "No scan is waiting."
    assert ui.run("refresh").success
    assert len(bench.ledger()) == 3


def test_a_gate_fails_the_refresh_and_names_the_offenders_until_the_corpus_is_back(bench, ui):
    bench.set(gates={"min_faults": 1})
    ui.run("refresh")
    release, clip = bench.store.latest(), bench.corpus.audio("10-7-0000")
    clip.rename(bench.folder / "aside")
    assert "fault_gate" in failure(ui.run("refresh"))
    [check] = [check for check in ui.run("publish").get_asset_check_evaluations() if not check.passed]
    assert [record.data for record in check.metadata["offending ids"].records] == [{"id": "10-7-0000"}]
    (bench.folder / "aside").rename(clip)
    assert ui.run("refresh").success
    assert [entry.release for entry in bench.store.history()] == [release]
    assert not bench.store.attempt.exists()


def test_a_backfills_run_takes_a_range_of_partitions_even_one_that_is_gone(bench, ui):
    bench.set(partition_size=1)
    ui.tick()
    ui.run("scan")
    keys = ui.instance.get_dynamic_partitions("speech")
    assert keys[1:] == [partition.key for partition in last_scan(bench.store).partitions]
    span = {"dagster/asset_partition_range_start": keys[0], "dagster/asset_partition_range_end": keys[-1]}
    result = ui.run("partition", tags=span)
    checked = [
        check.partition for check in result.get_asset_check_evaluations() if check.check_name == "labels"
    ]
    assert checked == keys[1:]
    events = result.asset_materializations_for_node("speech__encoded")
    counts = {event.partition: event.metadata.get("clips encoded now") for event in events}
    assert counts == {UNSCANNED: None, **dict.fromkeys(keys[1:], dg.MetadataValue.int(1))}


def test_the_schedule_has_its_zone_and_waits_for_the_last_refresh(ui):
    schedule = ui.graph.resolve_schedule_def("speech_schedule")
    assert (schedule.cron_schedule, schedule.execution_timezone) == ("0 3 * * *", "Europe/Berlin")
    assert len(schedule.evaluate_tick(dg.build_schedule_context(ui.instance)).run_requests) == 1
    ui.started("refresh")
    assert "has not ended" in schedule.evaluate_tick(dg.build_schedule_context(ui.instance)).skip_message


def test_a_run_whose_process_has_gone_is_failed(ui):
    live, dead = ui.started("refresh").run_id, ui.started("refresh").run_id
    for run_id in (live, dead):
        note_process(ui.instance, run_id)
    *ours, started = ui.instance.get_run_by_id(dead).tags[PROCESS_TAG].split()
    ui.instance.add_run_tags(dead, {PROCESS_TAG: " ".join([*ours, str(int(started) - 100)])})
    close_orphaned_runs(ui.instance)
    assert [ui.instance.get_run_by_id(run).status.value for run in (live, dead)] == ["STARTED", "FAILURE"]


def test_definitions_load_without_torch_a_corpus_or_a_sound_recipe(tmp_path):
    source = {"kind": "librispeech", "path": "absent"}
    presets = ("dac_3cb", "common_voice_encodec", "cc3m_dualcodec", "dacvae_buckets")
    datasets = {preset: {"preset": preset, "source": source} for preset in presets}
    datasets["typo"] = {"preset": "dac_3cb", "source": source, "max_token": 5}
    (tmp_path / "speech_assets.yaml").write_text(yaml.safe_dump({"datasets": datasets}))
    script = (
        "import sys, dagster; from speech_assets.definitions import defs;"
        "dagster.Definitions.validate_loadable(defs); assert 'torch' not in sys.modules;"
        "[print(s.key.to_user_string(), s.description) for s in defs.resolve_all_asset_specs()]"
    )
    ended = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert all(f"{preset}/published" in ended.stdout for preset in presets)
    assert "typo/recipe_error" in ended.stdout and "did you mean" in ended.stdout
