import csv
import datetime
import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from speech_assets.errors import SpeechAssetsError
from speech_assets.sources import lines, rows, tables
from speech_assets.sources.rows import Columns
from speech_assets.sources.tables import read_table
from speech_assets_tests.sources.corpora import as_bytes, jsonl, parquet

COLUMNS = Columns({"audio": ["audio"], "text": ["text"]}, required=["audio", "text"])
RECORDS = [{"audio": "a.wav", "text": 'Oh, "é"', "mos": 3.5}, {"audio": "b.wav", "text": "12", "mos": 4}]
CSV = 'audio,text,mos\na.wav,"Oh, ""é""",3.5\nb.wav,12,4\n'


@pytest.fixture
def table(tmp_path):
    def parse(content, name="t.csv"):
        (tmp_path / name).write_bytes(as_bytes(content))
        return list(read_table(str(tmp_path / name), COLUMNS))

    return parse


def texts(parsed):
    return [None if row.problem else row.text("text") for row in parsed]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", CSV),
        ("bom_crlf.csv", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("mac.csv", CSV.replace("\n", "\r")),
        ("title.csv", "My corpus, v2,\n\n" + CSV.replace("\n", "\n,,\n \n")),
        ("case.csv", CSV.replace("audio,text", " Audio , TEXT")),
        ("joined.csv", CSV.replace("b.wav", "\ufeffaudio,text,mos\nb.wav")),
        ("padded.csv", CSV.replace("\n", ",,\n")),
        ("typed.csv", 'audio, text, mos\na.wav , "Oh, ""é""" , 3.5\nb.wav, 12, 4'),
        ("excel.csv", 'sep=;\naudio;text;mos\na.wav;"Oh, ""é""";3,5\nb.wav;12;4\n'),
        ("bare.tsv", 'audio\ttext\tmos\na.wav\tOh, "é"\t3.5\nb.wav\t12\t4\n'),
        ("pandas.csv", ',mos,text,audio\n0,3.5,"Oh, ""é""",a.wav\n1,4,12,b.wav\n'),
        ("T.CSV.GZ", gzip.compress(CSV.encode())),
        ("t.jsonl", jsonl(RECORDS)),
        ("json_lines.txt", jsonl(RECORDS)),
        ("array.json", b"[\n" + b",".join(jsonl(RECORDS).splitlines()) + b"]"),
        ("t.parquet", parquet(RECORDS)),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_every_way_of_saving_gives_the_same_rows(table, name, content):
    assert [row.fields | row.extra for row in table(content, name)] == RECORDS


PROSE = st.text(" ,;|\t\"'\\#aé\u2028", max_size=8).map(lambda text: f"x{text}".strip())


@given(st.lists(st.tuples(PROSE, PROSE), max_size=4), st.sampled_from(",;\t|"), st.booleans())
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, records, separator, quote_all):
    buffer = io.StringIO()
    writer = csv.writer(
        buffer, delimiter=separator, quoting=csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL
    )
    writer.writerows([("audio", "text"), *records])
    (path := tmp_path_factory.getbasetemp() / "property.csv").write_bytes(buffer.getvalue().encode())
    assert [(row.text("audio"), row.text("text")) for row in read_table(str(path), COLUMNS)] == records


def test_a_stray_quote_takes_no_neighbour(table):
    parsed = table('audio,text\na,"one\nb,two\nc,three"\nd,"Hi" I said\n')
    assert texts(parsed) == [None, "two", 'three"', '"Hi" I said']
    assert parsed[0].origin.endswith("t.csv:2")
    assert texts(table('audio\ttext\na\t"one\nb\ttwo"\n')) == ['"one', 'two"']


def test_a_quoted_cell_may_span_lines(table):
    parsed = table('audio,text,mos\na,"one,\ntwo",3\nb,three,4\n')
    assert texts(parsed) == ["one,\ntwo", "three"]
    assert parsed[1].origin.endswith(":4")


def test_a_line_of_the_wrong_shape_or_encoding_is_one_bad_row(table):
    parsed = table(b"audio,text\na,one, two\nb\nc,caf\xe9\nd,fine\n")
    assert texts(parsed) == [None, None, None, "fine"]
    assert "3 cells" in parsed[0].problem
    assert "UTF-8" in parsed[2].problem


def test_bad_json_is_one_bad_row(table):
    good = b'{"audio": "a", "text": "fine", "snr": NaN, "big": 1e999}\n'
    deep = b'{"x": ' + b"[" * 40 + b"]" * 40 + b"}\n"
    wide = jsonl([dict.fromkeys(map(str, range(rows.MAX_COLUMNS + 1)))])
    bad = [b'{"audio": \n', b"[1]\n", b"[" * 100_000 + b"\n", deep, b'{"x": "\\ud800"}\n', wide]
    parsed = table(good * 100 + b"".join(bad) + good, "t.jsonl")[99:]
    assert texts(parsed) == ["fine", *[None] * len(bad), "fine"]
    assert parsed[0].extra == {}
    assert "nested more than 32" in parsed[4].problem


@pytest.mark.parametrize(
    ("cell", "separator", "value"),
    [
        *[("3", ",", 3), ("-.5", ",", -0.5), ("1e-3", ",", 0.001), ("3,25", "\t", 3.25), ("TRUE", ",", True)],
        *[("1,234", ";", 1.234), ("1,234", ",", "1,234"), ("007", ",", "007"), ("1_0", ",", "1_0")],
    ],
)
def test_cells_that_spell_numbers_are_numbers(cell, separator, value):
    assert repr(rows.cell_value(cell, separator)) == repr(value)


def test_parquet_values_become_json(table):
    record = {"audio": "a", "text": "b", "day": datetime.date(2020, 1, 2), "blob": b"\xff", "list": [1.5]}
    assert table(parquet([record]), "t.parquet")[0].extra == {"day": "2020-01-02", "list": [1.5]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "Title\naudio;words\na;b\n", "no text column.*its columns are `audio`, `words`"),
        ("t.jsonl", jsonl([{"wav": "a", "text": "b"}]), "no audio column.*`wav`, `text`"),
        ("t.csv", "audio,text,Text\n", "two columns named `text`"),
        ("t.csv", "\n", "is empty"),
        ("t.csv", CSV.encode("utf-16"), "UTF-16"),
        ("t.xlsx", "PK", "save it as CSV"),
        ("t.json", '{\n"audio": "a"\n}', "not JSON Lines"),
        ("t.csv.gz", gzip.compress(CSV.encode())[:-9], "damaged gzip"),
        ("t.parquet", parquet(RECORDS)[:-9], "not a whole Parquet file"),
        ("t.csv", "audio,text" + ",x" * rows.MAX_COLUMNS, "limit is 4,096"),
    ],
    ids=range(10),
)
def test_a_file_that_is_no_table_is_refused_with_the_cause(table, name, content, message):
    with pytest.raises(SpeechAssetsError, match=message):
        table(content, name)


def test_oversized_lines_and_arrays_are_refused(table, monkeypatch):
    with pytest.raises(SpeechAssetsError, match=r"t\.csv:2 is longer than 16,777,216"):
        table("audio,text\n" + "x" * (lines.MAX_LINE_CHARS + 1))
    monkeypatch.setattr(tables, "MAX_JSON_ARRAY_CHARS", 9)
    with pytest.raises(SpeechAssetsError, match="save it as JSON Lines"):
        table('[{"audio": "a", "text": "b"}]', "t.json")


def test_titles_and_cells_have_so_many_lines(table):
    assert len(table("title\n" * 20 + CSV)) == 2
    with pytest.raises(SpeechAssetsError, match="no audio column"):
        table("title\n" * 21 + CSV)
    assert texts(table('audio,text\na,"' + "x\n" * 31 + 'x"\n')) == ["x\n" * 31 + "x"]
    assert texts(table('audio,text\na,"' + "x\n" * 32 + 'x"\n')) == [None] * 33
