import pytest

from speech_assets_tests.projects import Workbench


@pytest.fixture(scope="package")
def built(tmp_path_factory, encodec_weights):
    """A project with two releases: `new` changes one shard of `old`, keeps some and lacks one."""
    folder = tmp_path_factory.mktemp("built")
    bench = Workbench(
        folder,
        preset="common_voice_encodec",
        weights=encodec_weights,
        workers=1,
        trim=False,
        partition_size=3,
    )
    ids = bench.corpus.fill(9)
    bench.corpus.add("50-1-0000", subset="dev-clean")
    bench.old = bench.build()
    bench.corpus.remove("50-1-0000", subset="dev-clean")
    bench.corpus.set_text(ids[0], "OTHER WORDS")
    bench.new = bench.build()
    bench.stale = bench.old.files.keys() - bench.new.files.keys()
    bench.changed = {name for name, file in bench.new.files.items() if bench.old.files.get(name) != file}
    assert bench.stale
    assert bench.changed & bench.new.shards.keys()
    assert bench.new.shards.keys() - bench.changed
    return bench
