import pytest
from playwright.sync_api import expect

from benchmarks.lineage import synthetic_project
from speech_assets.project import Project
from speech_assets.store import files
from speech_assets_tests.lineage.mixed import MARKUP, mixed_project
from speech_assets_tests.projects import run_in_process

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def mixed(tmp_path_factory, dac_weights):
    return mixed_project(tmp_path_factory.mktemp("mixed"), dac_weights)


def open_report(page, folder, *arguments):
    """Offline, and giving the list that collects the page's errors."""
    status, _, err = run_in_process("-C", folder, "report", "speech", "-o", folder / "r.html", *arguments)
    assert status == 0, err
    errors = []
    page.on("pageerror", errors.append)
    page.context.set_offline(True)
    page.goto((folder / "r.html").as_uri())
    return errors


def play(page, audio):
    audio.click(position={"x": 24, "y": 17})
    expect(audio).to_have_js_property("ended", True)


def test_the_report_is_searched_and_heard_and_markup_stays_text(page, mixed):
    errors = open_report(page, mixed.folder)
    rows, search = page.locator("#rows tr"), page.get_by_label("Search the drops")
    expect(rows).to_have_count(5)
    search.fill("<IMG src")
    expect(rows).to_have_count(1)
    expect(rows).to_contain_text([MARKUP])
    expect(page.locator("#listen")).to_contain_text(MARKUP)
    assert (page.locator("#rows img, #listen img").count(), page.title()[:7]) == (0, "speech:")
    play(page, rows.locator("audio"))
    play(page, page.locator("figure", has_text="2 codebooks").locator("audio").first)

    search.fill("(.*")
    expect(page.get_by_role("status")).to_have_text("No drop matches")
    page.locator("[data-speaker='3']").click()
    expect(rows).to_have_count(3)
    page.get_by_role("link", name="1 excluded").click()
    expect(rows).to_contain_text(["4-1-0000"])
    assert (rows.locator("audio").count(), errors) == (0, [])


def test_a_clip_that_is_not_in_the_page_is_played_from_the_corpus(page, mixed):
    open_report(page, mixed.folder, "--dropped", 0, "--kept", 0)
    audio = page.locator("#rows tr", has_text="1-1-0002").locator("audio")
    assert audio.get_attribute("src").startswith("file://")
    play(page, audio)


def test_a_million_drops_are_searched_and_paged(page, tmp_path):
    synthetic_project(tmp_path, 1_000_000, every=1)
    store = Project(tmp_path).store("speech")
    files.link(store.ledger_path(store.latest()), store.attempt)
    errors = open_report(page, tmp_path, "--release", "attempt", "--dropped", 0)
    status = page.get_by_role("status")
    expect(status).to_have_text("1–20 of 1,000,000")
    page.get_by_label("Search the drops").fill("00499-019999")
    expect(status).to_have_text("1–20 of 50")
    for _ in range(2):
        page.get_by_label("Next page").click()
    expect(status).to_have_text("41–50 of 50")
    expect(page.locator("#rows tr").last).to_contain_text("00499-019999-0049")
    assert errors == []
