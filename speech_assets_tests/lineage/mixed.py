"""A built project with a sample for each of several verdicts."""

from speech_assets_tests.projects import GPT2, Workbench

MARKUP = '<img src=x onerror="document.title=1"></script><b>BOLD</b>'
FORMULA = '=HYPERLINK("A1";"B"),X'


def narrow_bench(folder, weights, **settings):
    return Workbench(folder, preset="dac_3cb", weights=weights, tokenizer=GPT2, workers=1, **settings)


def mixed_project(folder, weights):
    bench = narrow_bench(folder, weights, max_tokens=300, exclude="out.txt")
    corpus = bench.corpus
    corpus.add("1-1-0000", MARKUP, seed=1)
    corpus.add("1-1-0001")
    corpus.add("2-1-0000", subset="test-clean")
    corpus.add("1-1-0002", "A COPY", seed=1)
    corpus.add("3-1-0000", MARKUP, seconds=2)
    corpus.add("3-1-0001", FORMULA, seconds=2)
    corpus.add("3-1-0002").unlink()
    corpus.add("4-1-0000", "PRIVATE WORDS")
    (bench.folder / "out.txt").write_text("4\n")
    bench.build()
    return bench
