"""One visit to the UI. Each test goes on from where the one before left the project."""

import re

import pytest
import yaml
from playwright.sync_api import expect

from speech_assets_tests.browser.dagster_ui import serving, wait_for
from speech_assets_tests.lineage.mixed import narrow_bench
from speech_assets_tests.projects import command

pytestmark = pytest.mark.browser
LOCATION = "/locations/speech_assets"


@pytest.fixture(scope="module")
def bench(tmp_path_factory, dac_weights):
    bench = narrow_bench(tmp_path_factory.mktemp("ui"), dac_weights, max_tokens=300, partition_size=3)
    bench.corpus.fill(8)
    bench.corpus.add("10-7-0100", seconds=2)
    absent = {**bench.recipe, "source": {"kind": "librispeech", "path": "unmounted"}}
    datasets = {"speech": bench.recipe, "absent": absent, "typo": {**bench.recipe, "max_token": 1}}
    (bench.folder / "speech_assets.yaml").write_text(yaml.safe_dump({"datasets": datasets}))
    return bench


@pytest.fixture(scope="module")
def ui(bench):
    with serving(bench.folder, command("ui")) as ui:
        wait_for(lambda: ui.instance.get_dynamic_partitions("speech"), "the daemon's first tick")
        yield ui


def materialize_all(page, ui):
    page.goto(f"{ui.url}{LOCATION}/asset-groups/speech")
    page.get_by_role("button", name="Materialize all").click()
    page.get_by_role("button", name="All", exact=True).click()
    page.get_by_role("button", name="Launch").click()
    expect(page.get_by_text("Launch runs to materialize")).to_be_hidden()


def test_materialize_all_leads_from_an_empty_instance_to_a_release_and_a_drops_reason(page, ui, bench):
    assert ui.runs() == []
    materialize_all(page, ui)
    ui.ended("speech_refresh")
    assert {run.status.value for run in ui.runs()} == {"SUCCESS"}
    assert (len(bench.ledger()), ui.clips_encoded()) == (9, 8)

    page.goto(f"{ui.url}/assets/speech/published?view=events")
    expect(page.get_by_role("row", name=re.compile("^10-7-0100 too_many_tokens The row"))).to_be_visible()
    page.goto(ui.url + page.get_by_role("link", name="Ask what became of a sample").get_attribute("href"))
    page.get_by_text("train:0").click()
    page.keyboard.press("Control+a")
    page.keyboard.insert_text("sample: 10-7-0100.flac")
    page.get_by_role("button", name="Launch Run").click()
    expect(page.get_by_text("10-7-0100 was dropped at raw_audio: too_many_tokens")).to_be_visible()


def test_the_published_asset_shows_plots_and_links_to_the_report(page, ui):
    page.goto(f"{ui.url}/assets/speech/published?view=events")
    report = page.get_by_role("link", name="http://127.0.0.1").get_attribute("href")
    page.get_by_role("row", name="token lengths").get_by_text("Show Markdown").click()
    expect(page.get_by_role("img", name="Token lengths")).to_have_js_property("naturalHeight", 275)
    page.goto(report)
    expect(page.locator("#rows")).to_contain_text("10-7-0100")
    expect(page.locator("#rows audio")).to_have_js_property("duration", 2)


def test_a_backfill_over_a_corpus_that_lost_a_partitions_first_clip_ends_in_a_release(page, ui, bench):
    bench.corpus.remove("10-7-0000")
    bench.corpus.add("12-7-0100")
    materialize_all(page, ui)
    ui.ended("speech_refresh", 2)
    assert {run.status.value for run in ui.runs()} == {"SUCCESS"}
    assert [backfill.status.value for backfill in ui.instance.get_backfills()] == ["COMPLETED_SUCCESS"]
    assert ("12-7-0100" in bench.ledger(), "10-7-0000" in bench.ledger(), ui.clips_encoded()) == (
        True,
        False,
        9,
    )


def test_a_refresh_waits_for_the_cores_and_can_be_cancelled_and_re_executed(page, ui, bench):
    bench.corpus.add("12-7-0101")
    scans = len(ui.runs("speech_scan"))
    with bench.dataset().exclusive():
        page.goto(f"{ui.url}{LOCATION}/jobs/speech_refresh/playground")
        page.get_by_role("button", name="Launch Run").click()
        [scan] = wait_for(lambda: ui.runs("speech_scan")[scans:], "the refresh to begin")
        wait_for(lambda: any(e.step_key for e in ui.instance.all_logs(scan.run_id)), "its scan to begin")
        page.get_by_role("button", name="Terminate").click()
        page.get_by_role("button", name="Terminate 1 run").click()
        ui.ended("speech_refresh", 3)
    assert [run.status.value for run in ui.runs()[-2:]] == ["CANCELED", "CANCELED"]
    assert "12-7-0101" not in bench.ledger()

    page.reload()
    page.get_by_role("button", name="Re-execute all").click()
    assert ui.ended("speech_refresh", 4)[-1].is_success
    assert ("12-7-0101" in bench.ledger(), ui.clips_encoded()) == (True, 10)


def test_a_single_partition_can_be_run_again(ui):
    key, before = ui.instance.get_dynamic_partitions("speech")[0], len(ui.runs("speech_partition"))
    selector = {"repositoryLocationName": "speech_assets", "repositoryName": "__repository__"}
    launch = {
        "selector": {**selector, "jobName": "speech_partition"},
        "executionMetadata": {"tags": [{"key": "dagster/partition", "value": key}]},
    }
    answer = ui.graphql(
        "mutation ($p: ExecutionParams!) { launchRun(executionParams: $p) { __typename } }", p=launch
    )
    assert answer["launchRun"]["__typename"] == "LaunchRunSuccess"
    assert ui.ended("speech_partition", before + 1)[-1].is_success
    assert ui.clips_encoded() == 10


def test_datasets_that_cannot_be_built_are_shown_beside_the_others(page, ui):
    page.goto(f"{ui.url}/assets/typo/recipe_error")
    expect(page.get_by_text("did you mean `max_tokens`?")).to_be_visible()
    page.goto(f"{ui.url}{LOCATION}/asset-groups/absent")
    expect(page.get_by_role("button", name="Materialize all")).to_be_enabled()
