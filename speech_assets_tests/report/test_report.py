import base64
import gzip
import re
import threading
from collections import Counter

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speech_assets.formats.suites import ChecksFailed
from speech_assets.lineage import distributions
from speech_assets.lineage.ledger import open_ledger
from speech_assets.report import table
from speech_assets.report.server import ReportServer
from speech_assets_tests.lineage.mixed import MARKUP, mixed_project


@pytest.fixture(scope="module")
def mixed(tmp_path_factory, dac_weights):
    return mixed_project(tmp_path_factory.mktemp("mixed"), dac_weights)


def report(bench, *arguments):
    status, out, err = bench.cli("report", "speech", "--no-open", *arguments)
    assert status == 0, err
    return (bench.folder / out.removeprefix("Wrote ").strip()).read_text()


@pytest.fixture(scope="module")
def page(mixed):
    return report(mixed)


def lines(page):
    blocks = re.findall(r'data-rows="\d+">(.*?)</script>', page)
    text = "".join(gzip.decompress(base64.b64decode(block)).decode() for block in blocks)
    return {cells[0]: cells for cells in (re.split("[\t\x1f]", line) for line in text.split("\n") if line)}


def test_the_page_lists_every_drop_and_check_and_fetches_nothing(mixed, page):
    assert lines(page).keys() == mixed.reasons().keys()
    for check in ("weights", "fault_gate", "length_cap", "accounting"):
        assert f"<code>{check}</code>" in page
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    assert MARKUP not in page and "&lt;img src=x" in page


def test_kept_clips_are_decoded_at_each_codebook_count(page):
    players = re.findall(r"<figcaption>(.*?)</figcaption><audio[^>]* src=\"(.*?)\"", page)
    assert [label for label, _ in players] == ["Original", "1 codebook", "2 codebooks", "3 codebooks"] * 3
    assert len({url for _, url in players}) == 12


def test_an_opt_out_is_neither_quoted_nor_played(page):
    _, _, text, _, _, _, _, position, path, *_ = lines(page)["4-1-0000"]
    assert (text, position, path) == ("", "", "")
    assert page.count('id="clip-') == 3


def test_the_distributions_account_for_every_input(mixed):
    with open_ledger(mixed.store) as ledger:
        steps, kept = distributions.funnel(ledger)
        lengths = distributions.histogram(ledger, "n_tokens", 300)
        speakers = distributions.speakers(ledger, 1)
    assert (steps[0].reached, steps[-1].stage, steps[-1].reached, kept) == (8, "selected", 4, 3)
    assert (sum(lengths.kept), sum(lengths.dropped), lengths.dropped[-1], lengths.open_ended) == (
        3,
        3,
        2,
        True,
    )
    assert speakers == (4, 3, 2, [("3", 3, 3, "too_many_tokens")])


@given(st.dictionaries(st.text(max_size=2), st.integers(1, 3_000_000), max_size=8))
def test_a_full_table_cuts_the_commonest_reasons_first(counts):
    allowed = table.allowances(counts)
    assert sum(allowed.values()) == min(Counter(counts).total(), table.MOST_ROWS)
    assert all(allowed[r] == counts[r] or allowed[r] >= max(allowed.values()) - 1 for r in counts)


def test_a_report_does_without_a_release_the_weights_and_the_corpus(bench, dac_weights, tmp_path):
    weights = tmp_path / "weights.pth"
    weights.write_bytes(dac_weights.read_bytes())
    bench.set(weights=weights, max_duration_s=0.4).corpus.fill(2)
    with pytest.raises(ChecksFailed):
        bench.build()
    page = report(bench)
    assert "A build that a gate stopped" in page and page.count('id="clip-') == 2
    bench.set(max_duration_s=1).build()
    weights.unlink()
    bench.corpus.folder.rename(tmp_path / "moved")
    assert "Nothing could be decoded" in report(bench)
    assert len(list(bench.folder.rglob("*.html"))) == 1


def test_the_server_gives_pages_and_clips_to_this_machine_only(mixed, page):
    server = ReportServer(mixed.folder, 0)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    try:
        with httpx.Client(base_url=address, follow_redirects=True, trust_env=False) as client:
            assert client.get("/speech/latest/").text == page
            clips = f"/speech/{mixed.store.latest()}/clips"
            assert client.get(f"{clips}/{lines(page)['3-1-0000'][7]}").content.startswith(b"RIFF")
            opted_out = sorted(mixed.ledger()).index("4-1-0000")
            for absent in (f"{clips}/{opted_out}", f"{clips}/99", "/other/latest/", "/speech_assets.yaml"):
                assert client.get(absent).status_code == 404
            assert client.get("/speech/latest/", headers={"Host": "elsewhere.test"}).status_code == 403
    finally:
        server.shutdown()
        server.server_close()
