import json

from speech_assets_tests.latents import sample, scores, write_tar
from speech_assets_tests.projects import Workbench


def test_a_bucketed_release_has_its_places_its_diff_and_its_fill(tmp_path):
    source = {"kind": "latent_tars", "path": "tars"}
    bench = Workbench(tmp_path, preset="dacvae_buckets", source=source, attributes=["Age"], workers=1)
    samples = [sample(f"s{n}") for n in range(6)]
    write_tar(tmp_path / "tars/a.tar", samples)
    bench.build()
    samples[0] = sample("s0", annotation_scores=scores(Anger=1.0))
    write_tar(tmp_path / "tars/a.tar", [*samples, sample("new"), sample("bad", {"npy": b"?"})])
    bench.build()

    assert "the highest is Anger, 1, below the threshold" in bench.cli("why", "speech", "s0")[1]
    found = json.loads(bench.cli("diff", "speech", "--json")[1])
    assert {change["id"]: change["cause"] for change in found["samples"]} == {
        "new": "new in the corpus",
        "s0": "new scores, buckets",
        "bad": "new in the corpus, dropped as bad_latent",
    }
    status, _, err = bench.cli("report", "speech", "--kept", 0, "-o", tmp_path / "report.html")
    assert status == 0, err
    assert 'alt="Bucket fill"' in (tmp_path / "report.html").read_text()
