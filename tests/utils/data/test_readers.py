"""IDX, text and CSV files."""

import csv
import gzip
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import nnframe as nf
from nnframe.utils.data import read_csv, read_idx, read_idx_folder, read_text, write_csv
from tests.support.paths import EXAMPLES

SAMPLE = EXAMPLES / "fashion-sample"


def test_idx_of_wider_numbers(tmp_path):
    values = np.array([[1.5, -2, 3]], ">f4")
    (tmp_path / "x").write_bytes(b"\0\0\x0d\2\0\0\0\1\0\0\0\3" + values.tobytes())
    assert read_idx(tmp_path / "x").tolist() == values.tolist()


def test_idx_files_under_other_names(tmp_path):
    (tmp_path / "raw").mkdir()
    for path in SAMPLE.glob("t10k*"):
        name = path.stem.replace("-idx", ".idx").replace("t10k", "test").upper()
        (tmp_path / "raw" / name).write_bytes(gzip.decompress(path.read_bytes()))
    for got, want in zip(read_idx_folder(tmp_path, False), read_idx_folder(SAMPLE, False)):
        assert (got == want).all()


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[:-100], "cannot be read"),
        (lambda data: gzip.compress(gzip.decompress(data)[:-1]), "is damaged"),
        (lambda data: b"", "ends within its header"),
        (lambda data: gzip.compress(b"<html>Not found</html>"), "not an IDX file"),
        (lambda data: gzip.compress(b"\0\0\x08\x03" + b"\xff" * 12), "4 GiB"),
    ],
)
def test_a_damaged_idx_file_is_named(tmp_path, damage, words):
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    path = tmp_path / "t10k-images-idx3-ubyte.gz"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=f"{path.name}.*{words}"):
        read_idx_folder(tmp_path, False)


@pytest.fixture
def file(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "f.csv").write_bytes(text.encode(encoding))
        return tmp_path / "f.csv"

    return write


def test_text(file):
    assert read_text(file("größe\r\n2\r", "utf-8-sig")) == "größe\n2\n"
    with pytest.raises(ValueError, match=r"f\.csv is not UTF-8 \(line 2"):
        read_text(path := file("a\né", "cp1252"))
    assert read_text(path, "cp1252") == "a\né"


@pytest.mark.parametrize(
    "text",
    [
        "day,town,sales\n2024-01-02,Köln,1200\n2024-01-13,Oslo,-2.5\n",
        "\ufeffDAY;Town;Sales\r\n02.01.2024;Köln;1.200\r\n\r\n13.01.2024;Oslo;-2,5\r\n;;\r\n",
        'Sales, 2024\n\nday,town,sales\n1/2/24,Köln,"1,200"\n1/13/24,Oslo,\N{MINUS SIGN}2.5',
        "Report\t\t\t\nday\ttown\tsales\t\n2 Jan 2024\tKöln\t1 200\t\nJan 13, 2024\tOslo\t-2.5\t\n",
        "sep=|\nsales | day | town\n1.2e3 | 2024/01/02 | Köln\n-2.5 | 2024/01/13 | Oslo\n",
        '"day", "town", "sales"\n2024-01-02T01:00+01:00, "Köln", 1200\n20240113, Oslo, -2.5,,\n',
        "by,me,today\n\nday,town,sales\n2024-01-02,Köln,1200\n2024-01-13,Oslo,-2.5\n",
    ],
)
def test_one_table_saved_in_many_ways(file, text, device):
    table = read_csv(file(text))
    assert table.tensor("sales", device=device).tolist() == [[1200], [-2.5]]
    assert table.dates("day").astype("M8[h]").astype(str).tolist() == [
        "2024-01-02T00",
        "2024-01-13T00",
    ]
    assert table.text("town") == ["Köln", "Oslo"]
    assert [name.lower() for name in table.numeric()] == ["sales"]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("1,2\n3,4\n", {}, [[1, 2], [3, 4]]),
        ("1,2\n3,4\n", {"header": True}, [[3, 4]]),
        ("id,2020\n3,4\n", {}, [[3, 4]]),
        (",a\n0,4\n1,\n", {}, [[0, 4], [1, -1]]),
        ("1,5;2\n3;4,5\n", {}, [[1.5, 2], [3, 4.5]]),
        ("x\n1\n\n3\n4\n", {}, [[1], [-1], [3], [4]]),
        ("x\n\n1\n\n3\n\n4\n\n", {}, [[1], [3], [4]]),
        ('# from a sensor\nx\n1.125\n""\nN/A\n\n', {}, [[1.125], [-1], [-1]]),
        ('Report\n""\nx\n1\n', {}, [[1]]),
        ("x\n1,5\n2,5\n", {"delimiter": ";"}, [[1.5], [2.5]]),
        ("a;b\n1.250;2\n", {"decimal": "."}, [[1.25, 2]]),
        ("a,b\nc,d\n1,2\n", {"skip": 1}, [[1, 2]]),
    ],
)
def test_layouts_of_numbers(file, text, options, expected):
    assert read_csv(file(text), **options).tensor(missing=-1).tolist() == expected


def test_labels_and_dates(file):
    table = read_csv(file('pet,n,day\n"dog,\nbig",10,01/02/2024\ncat,9,01/03/2024\n'))
    assert [(codes.tolist(), names) for codes, names in map(table.labels, ["pet", 1])] == [
        ([1, 0], ["cat", "dog,\nbig"]),
        ([1, 0], ["9", "10"]),
    ]
    assert (len(table), table.dated()) == (2, ["day"])
    assert np.diff(table.dates("day", dayfirst=True)) == np.timedelta64(29, "D")


def everything(table):
    return table.tensor()


@pytest.mark.parametrize(
    ("text", "use", "words"),
    [
        ("\n \n", everything, "is empty"),
        ("v\n1\n\n3\n4\n", everything, "line 3, column 'v': '' is a gap"),
        ("a,b\n1,x\n2,x\na,b\n3,y\n4,y\n", everything, "line 4: the header is repeated"),
        ("a,b\n1,5%\n2,6\n", everything, "line 3, column 'b': '6' lacks the %"),
        ("a,b\n", everything, "no rows"),
        ("a,b\n1,2\n3,4\n5", everything, "line 4: expected 2 cells, not 1"),
        ('a,b\n1,2\n"3,4\n5,6\n', everything, "line 3.*quotation marks"),
        ("a\n" + "1" * 200_000, everything, "line 2.*limit"),
        ("a,b\n1,2\n\n3,4_0\n", everything, "line 4, column 'b': '4_0' is not a number"),
        ("a,b\n1,\n2,3\n", everything, "line 2, column 'b'.*`missing`"),
        ("a;b\n1.250;2\n", everything, "can be 1.25 or 1250.0. Pass decimal"),
        ("a;b\n1.5;2\n2,5;2\n", everything, "line 3.*like those above"),
        ("x\n1,5\n2,5\n", everything, "line 2.*`delimiter`"),
        ("1,cat\n2,dog\n", everything, "header=True or header=False"),
        ("a\n1e39\n", everything, "float32"),
        ("a\n1.5\n", lambda t: t.tensor(dtype=nf.int64), "exactly as int64"),
        ("a,A\n1,2\n", lambda t: t.tensor("b"), r"no column 'b'.*\['a', 'A'\]"),
        ("a,a\n1,2\n", lambda t: t.tensor("a"), "several columns"),
        ("a,b\n,2\n", lambda t: t.labels("a"), "a label is needed"),
        ("d\n01/02/2024\n", lambda t: t.dates(0), "2024-02-01.*2024-01-02.*dayfirst"),
        ("d\n13/02/2024\n02/13/2024\n", lambda t: t.dates(0), "line 3.*not a date like"),
        ("d\nMay 3\n", lambda t: t.dates(0), "not a date"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_is_damaged_or_in_doubt_is_named(file, text, use, words):
    with pytest.raises(ValueError, match=rf"f\.csv.*{words}"):
        use(read_csv(file(text)))


@settings(max_examples=30)
@given(arrays.arrays(st.sampled_from("efdb"), arrays.array_shapes(min_dims=2, max_dims=2)))
def test_a_written_matrix_reads_back_the_same(tmp_path, matrix):
    x = nf.tensor(matrix)
    write_csv(tmp_path / "x.csv", x, [f"c{i}" for i in range(x.shape[1])])
    back = read_csv(tmp_path / "x.csv").tensor(dtype=x.dtype, missing=nf.nan)
    np.testing.assert_array_equal(back, matrix)


def test_what_is_written(tmp_path, device):
    path, x = tmp_path / "x.csv", nf.tensor([0.1, -2], device=device, requires_grad=True)
    write_csv(path, x)
    assert path.read_bytes() == b"0.1\n-2.0\n"
    write_csv(path, [["a", x[0], None], np.array([1, 2, 3])])
    assert path.read_bytes() == b'"a",0.1,""\n1,2,3\n'
    write_csv(path, {"é": x > 0, "day": np.array(["2024-01-02", "2024-01-03"], "M8[D]")})
    assert path.read_bytes().decode() == '\ufeff"é","day"\n1,"2024-01-02"\n0,"2024-01-03"\n'


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    texts = ["=1+1", "+1", "-A1", "@SUM(A1)", "\t=1", "\r=1"]
    write_csv(tmp_path / "x.csv", {"=name": [*texts, 'a",=1']})
    with open(tmp_path / "x.csv", newline="") as file:
        assert [*csv.reader(file)] == [["'=name"], *([f"'{x}"] for x in texts), ['a",=1']]


@pytest.mark.parametrize(
    ("data", "header", "words"),
    [
        (nf.ones(2, 2, 2), None, "2 dims"),
        (nf.ones(2, 2), ["a"], "one length"),
        ({"a": [1], "b": [1, 2]}, None, "different lengths"),
        ("text", None, "not str"),
    ],
)
def test_a_failed_write_keeps_the_old_file(file, data, header, words):
    with pytest.raises(RuntimeError, match=words):
        write_csv(path := file("old"), data, header)
    assert path.read_text() == "old"


def test_currencies_and_percentages(tmp_path):
    path = tmp_path / "prices.csv"
    path.write_text("a;b;c;d\n100.000,50 €;-$3;12,5%;5 €\n7 €;$4;0 %;$5\n", encoding="utf-8")
    table = read_csv(path)
    assert table.tensor("a", "b", "c").tolist() == [[100000.5, -3, 0.125], [7, 4, 0]]
    with pytest.raises(ValueError, match=r"line 3, column 'd'.* another currency"):
        table.tensor("d")
    with pytest.raises(TypeError, match="Unpack a list"):
        table.tensor(["a", "b"])


@pytest.mark.parametrize(
    ("text", "header"),
    [
        ("5.1,3.5,1.4,0.2,kind-a\n4.9,3.0,1.4,0.2,kind-b\n", False),
        ("1,cat\n2,dog\n3,cat\n", False),
        ("red,cat\nblue,dog\nred,emu\n", None),
        ("2024-01-02,7\n2024-01-03,9\n", False),
        ("4,2,\n3,4,5\n6,7,8\n", False),
        ("text,label\n" + "".join(f"{x},pos\n{x * 2},neg\n" for x in "abc"), True),
        ("town,1/22/20,1/23/20\nOslo,1,2\n", True),
        ("file,label\n1.png,cat\n2.png,dog\n", True),
        ("day,town\n2024-01-02,Oslo\n", True),
        ("red,cat\nblue,dog\n", None),
        ("0,1,2\n0.5,0.25,0.75\n", None),
        ("0\n7\n", None),
        (",0,1\n0,0.5,0.25\n", None),
        ("0,1,label\n0.5,0.25,cat\n", None),
        ("1,2,3\n0.5,0.25,0.75\n", None),
        ("2019,2020\n5,6\n", None),
        ("town,2020,2019\nOslo,5,6\n", None),
        ("sample,400.5,401.0\nleaf,0.5,0.25\n", None),
        ("5.1,<0.1,7.2\n4.9,0.3,7.0\n", None),
    ],
)
def test_a_first_row_is_a_header_or_data_or_in_doubt(file, text, header):
    if header is None:
        with pytest.raises(ValueError, match=r"line 1.*header=True or header=False"):
            read_csv(file(text))
    else:
        assert len(read_csv(file(text))) == text.count("\n") - header


@pytest.mark.parametrize(
    ("text", "words", "options"),
    [
        ("1 2\n3 4\n", "`delimiter`", {"delimiter": " "}),
        ("   a    b\n   1    2 \n   3    4\n", "`delimiter`", {"delimiter": " "}),
        ("# x, y\n1.0 2.0\n3.0 4.0\n", "`delimiter`", {"delimiter": " ", "skip": 1}),
        ("a,b|c\n1,0|2\n3,0|4\n", "`delimiter`", {"delimiter": "|"}),
        ("a,b\n1,2\n3,4\nTotal,6\n", "line 4.*footer=1", {"footer": 1}),
        ("a,b\n1,2\n3,4\nSource: us\n", "line 4.*`footer`", {"footer": 1}),
    ],
)
def test_the_option_that_a_message_names_settles_it(file, text, words, options):
    with pytest.raises(ValueError, match=words):
        read_csv(file(text))
    assert read_csv(file(text), **options).tensor().tolist() == [[1, 2], [3, 4]]


def dates(file, cells, **options):
    table = read_csv(file("d\n" + "".join(f'"{x}"\n' for x in cells)), delimiter=",", header=True)
    return table.dates("d", **options).astype("M8[m]").astype(str).tolist()


@pytest.mark.parametrize(
    ("cell", "options", "expected"),
    [
        ("Sat Jan 13 2024 10:00:00 GMT+0200", {}, "2024-01-13T08:00"),
        ("Sat Jan 13 2024 10:00:00 GMT-0500 (Eastern Standard Time)", {}, "2024-01-13T15:00"),
        ("2024-01-13 10:00 UTC+2", {}, "2024-01-13T08:00"),
        ("Sat, 13 Jan 2024 10:00:00 GMT", {}, "2024-01-13T10:00"),
        ("Sat Jan 13 10:00:00 2024", {}, "2024-01-13T10:00"),
        ("1/13/2024 12:30 AM", {}, "2024-01-13T00:30"),
        ("Sept. 1st, 2024 at 3:05 p.m.", {}, "2024-09-01T15:05"),
        ("13-Jan-75", {}, "1975-01-13T00:00"),
        ("13-Jan-55", {"first_year": 1950}, "1955-01-13T00:00"),
        ("13/01/24", {"dayfirst": True}, "2024-01-13T00:00"),
        ("2024/01/02", {"dayfirst": True}, "2024-01-02T00:00"),
        ("2019Q4", {}, "2019-10-01T00:00"),
        ("12/2019", {}, "2019-12-01T00:00"),
        ("Dec-19", {"format": "%b-%y"}, "2019-12-01T00:00"),
    ],
)
def test_spellings_of_a_date(file, cell, options, expected):
    assert dates(file, [cell], **options) == [expected]


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["2024-01-13 10:00 EST"], "zone as an offset"),
        (["2024-01-13 10:00 CET+1"], "zone as an offset"),
        (["2024-01-13 10:00Z", "2024-01-13 11:00"], "line 3.*zone as an offset"),
        (["24-01-13", "24-01-14"], "can be 2013-01-24.* or 2024-01-13"),
        (["13/12/68", "13/01/69"], "line 2.*`first_year`"),
        (["2024-02-01", "13/01/2024"], "line 3.*like those above"),
        (["Jan 13, 2024", "Jan 2024"], "line 3.*like those above"),
        *(([x], "not a date") for x in ("Dec-19", "10:00", "2019.5", "1701011230000", "1500 m")),
    ],
)
def test_dates_in_doubt(file, cells, words):
    with pytest.raises(ValueError, match=words):
        dates(file, cells)
