import csv
import random

import numpy as np
import pandas as pd
import pytest
from sources.samples import folder
from tables.every_type import assert_same, contents, picture, table

import batchwell as bw

CLEAN = 'id,name,score\n007,"Ann, B",0.5\n010,Zoë,\n'


def read(tmp_path, text, **options):
    file = tmp_path / "t.csv"
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return table(file, **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.rstrip(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",,\n"),
        f"Scores of May\n\n{CLEAN}",
        CLEAN.replace("010", "id,name,score\n010"),
        "sep=;\nid;name;score\n007;Ann, B;0,5\n010;Zoë;NA\n",
        "id\tname\tscore\n007\tAnn, B\t0.5\n010\tZoë\n",
        'id , name , score\n007 , "Ann, B",0.5 \n010 , Zoë , \n',
        '"id","name","score"\n"007","Ann, B","0.5"\n"010","Zoë",""\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    wanted = {"id": ["007", "010"], "name": ["Ann, B", "Zoë"], "score": [0.5, None]}
    assert contents(read(tmp_path, text)) == wanted


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["9007199254740993", "NA"], [2**53 + 1, None]),
        (["1e-300", "nan", ""], [1e-300, np.nan, None]),
        (["TRUE", "false"], [True, False]),
        (["2024-05-01T02:00+02:00", "2024-05-01"], [np.datetime64("2024-05-01", "us")] * 2),
        (["1"] * 5000 + ["1.5"], [1] * 5000 + [1.5]),
        (["1"] * 5000 + ["one"], None),
        (["12345678901234567890123", "1"], None),
        (["9007199254740993", "0.5"], None),
        (["+4915112345678"], None),
        (["2024-02-31"], None),
        (["NA", "DE", "'tis"], None),
        (["x" * 200_000], None),
    ],
)
def test_a_column_takes_the_type_that_keeps_all_its_values(tmp_path, cells, values):
    view = read(tmp_path, "n,x\n" + "".join(f"0,{cell}\n" for cell in cells))
    np.testing.assert_equal(list(view["x"]), values or cells)
    assert isinstance(view.schema["x"], bw.Text) == (values is None)


def test_a_separator_within_quotes_is_not_the_table_s(tmp_path):
    assert read(tmp_path, 'a,"b;c",d\n1,"x;y",\n')[0] == {"a": 1, "b;c": "x;y", "d": None}


def test_what_may_be_thousands_stays_text(tmp_path):
    view = read(tmp_path, "a;b;c;d\n1.200;1,200;1,5;0.125\n")
    assert view[0] == {"a": "1.200", "b": "1,200", "c": 1.5, "d": 0.125}


def test_schema_gives_a_column_its_type(tmp_path):
    folder(tmp_path, "pics/a.jpg")
    schema = {
        "file": bw.Image(),
        "pet": bw.Label(),
        "zip": bw.Text(),
        "n": bw.Array("uint8"),
        "v": bw.Embedding(2),
    }
    view = read(tmp_path, 'file,pet,zip,n,v\npics\\a.jpg,cat,12,007,"[1, 2]"\n', schema=schema)
    wanted = {"file": [picture("pics/a.jpg")], "pet": [0], "zip": ["12"], "n": [7], "v": [[1, 2]]}
    np.testing.assert_equal(contents(view), wanted)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("a,b\n1,2\n\n3,4,5\n", "line 4: The row has 3 values"),
        ('a,b\n1,"2\n3,4\n', "line 2: Check the quotes"),
        ("a,b\n1,2\nx,4\n", "line 3: Column 'a': Expected a number"),
        ("a,b\n1,2\n300,4\n", r"Column 'a', row 1 \(line 3 of .*\): 300 does not fit"),
        ("a,a\n1,2\n", "Two columns are headed 'a'"),
        ("1,0.5\n2,0.7\n", "line 1: 0.5 is no heading"),
        ("a,é\n".encode("cp1252"), "not UTF-8"),
        ("a,b\n".encode("utf-16"), "not UTF-8"),
        ("a,b\n".encode("utf-16-le"), "not UTF-8"),
        ("\n", "is empty"),
    ],
)
def test_a_bad_table_is_named_by_file_and_line(tmp_path, text, problem):
    with pytest.raises(bw.DataError, match=problem) as caught:
        contents(read(tmp_path, text, schema={"a": bw.Array("int8")}))
    assert "t.csv" in str(caught.value)


PIECES = [*"=+-@'\",;|# \t\r\n\0\ufeff\uff1d\udcffa1", "NA", "0.5", "1,5", "true", "2024-05-01", ""]


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
def test_exported_text_is_never_a_formula_and_reads_back(tmp_path, suffix):
    rng = random.Random(0)

    def text():
        return "".join(rng.choices(PIECES, k=rng.randint(1, 3)))

    for trial in range(300):
        names = dict.fromkeys(text().replace("\0", "") or "x" for _ in range(rng.randint(1, 3)))
        length = rng.randint(1, 3)
        data = {n: [rng.choice([text(), text(), None, n]) for _ in range(length)] for n in names}
        view, file = table(data), tmp_path / f"{trial}.{suffix}"
        view.export(file, format="csv")
        assert contents(table(file)) == data, file.read_bytes()
        with file.open(newline="", errors="surrogatepass") as lines:
            rows = csv.reader(lines, delimiter="," if suffix == "csv" else "\t")
            starts = {cell.lstrip()[:1] for row in rows for cell in row}
        assert starts.isdisjoint("=+-@\uff1d")


def test_numbers_stay_numbers_and_class_names_stay_text(tmp_path):
    data = {
        "n": [-5, None],
        "x": [-1e-300, np.inf],
        "ok": [True, False],
        "at": np.array(["2024-05-01T12:00:00.5", "NaT"], "M8[us]"),
    }
    table(data).export(tmp_path / "a.csv", format="csv")
    assert_same(table(tmp_path / "a.csv"), table(data))
    assert pd.read_csv(tmp_path / "a.csv")["n"][0] == -5
    view = table({"label": ["=cmd()"], "image": [b"x"]}, schema={"label": bw.Label()})
    [warning] = view.export(tmp_path / "b.csv", format="csv").warnings
    assert "cannot hold the files in 'image'" in warning
    assert (tmp_path / "b.csv").read_text() == "label\n'=cmd()\n"
