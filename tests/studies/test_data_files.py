import numpy as np
import pandas as pd
import pytest

from bayescheck import BayescheckError
from bayescheck.studies import data_files

NAMES = {"arm", "y", "dose_mg"}
CLEAN = pd.DataFrame({"arm": ["a", "b", "é"], "y": [3, 0, 1200], "dose_mg": [0.5, -1.25, 2.0]})


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return data_files.read(path, names=NAMES, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "arm,y,dose_mg\na,3,0.5\nb,0,-1.25\né,1200,2\n",
        "arm\ty\tdose_mg\r\na\t3\t0.5\r\nb\t0\t-1.25\r\né\t1200\t2",
        "arm;y;dose_mg\na;3;0,5\nb;0;-1,25\né;1200;2\n",
        "arm;y;dose_mg\na;3;0,5\nb;0;\N{MINUS SIGN}1,25\né;1.200;2\n",
        'arm,y,dose_mg\na,3,0.5\nb,0,-1.25\né,"1,200",2\n',
        "\ufeff ARM , Y,Dose mg \na , 3,0.5\nb,0,-1.25\né,1200,2\n",
        "\narm,y,dose_mg,\n,,,\na,3,0.5,\n\nb,0,-1.25,\né,1200,2,\n,,,\n",
        "Trial, spring 2024\n\narm;y;dose_mg\na;3;0,5\nb;0;-1,25\né;1200;2\n",
        "Trial,,\nExported,2024,\narm,y,dose_mg\na,3,0.5\nb,0,-1.25\né,1200,2\n",
    ],
)
def test_an_untidy_file_gives_the_clean_table(read, text):
    pd.testing.assert_frame_equal(read(text).table, CLEAN)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y\n1,5\n2,25\n", [1.5, 2.25]),
        ("Yield\n\nY\n1\n\n2\n", [1, 2]),
        (",y\n0,4\n1,5\n", [4, 5]),
        ("arm,y\na,TRUE\nb,false\n", [True, False]),
        ("arm,y\na,1.234\nb,NA\n", [1.234, np.nan]),
        ("arm;y\na;1,234\nb;2,500\n", [1.234, 2.5]),
        ("tags,y\na;b,1\nc;d,2\n", [1, 2]),
    ],
)
def test_narrow_tables(read, text, expected):
    np.testing.assert_array_equal(read(text).table["y"], expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("arm,y\n", "no rows"),
        ("1,2\n3,4\n", "header should be"),
        ("y,y\n1,2\n", "2 columns are called 'y'"),
        ("arm,y\na,1\nb,2,5\nc,3\n", "line 3 has 3 values"),
        ("arm,y\na,1\nb,two\nc,3\n", "line 3 has 'two'"),
        ("arm,y\na,0.5 mg\nb,2 mg\n", "line 2 has '0.5 mg'"),
        ("arm,y\na,10%\nb,20%\n", "line 2 has '10%'"),
        ("arm,y\na,1\nb,2\nTotal,3\n", "line 4 .* looks like a total"),
        ("arm,y\na,1\nb,2\nSource: my notes,\n", "line 4 .* a note"),
        ("arm;y\na;1.234\nb;2.500\n", "'1.234' in line 2.*--decimal"),
        ('arm,y\n"a,1\nb,2\n', "quotation marks"),
        (b"arm,y\n\x81\x8d,1\n", "not UTF-8"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(read, content, message):
    with pytest.raises(BayescheckError, match=f"table.csv.*{message}"):
        read(content)


@pytest.mark.parametrize(("decimal", "expected"), [(".", [1.234, 2.5]), (",", [1234, 2500])])
def test_the_decimal_mark_can_be_given(read, decimal, expected):
    assert read("arm;y\na;1.234\nb;2.500\n", decimal=decimal).table["y"].tolist() == expected


def test_headers_that_differ_only_in_case_stay_apart(read):
    assert read("Y,y\n1,2\n").table.to_dict("list") == {"Y": [1], "y": [2]}


def test_gaps_and_skipped_lines_are_reported(read):
    title, gap = read("Trial\narm,y\na,\nb,2\n").findings
    assert "line 2" in title.message
    assert "'y' has no value in 1 of 2 rows" in gap.message


def test_random_tables_survive_every_dialect(read):
    rng = np.random.default_rng(0)
    for separator, decimal in [(",", "."), (";", ","), (";", "."), ("\t", "."), ("\t", ",")] * 4:
        size = rng.integers(1, 30)
        scale = 10.0 ** rng.integers(-9, 9)
        table = pd.DataFrame({"y": rng.poisson(900, size), "dose_mg": rng.normal(0, scale, size)})
        text = table.to_csv(sep=separator, decimal=decimal, index=False)
        pd.testing.assert_frame_equal(read(text).table, table, check_exact=True)


def test_excel_and_parquet(tmp_path):
    untidy = CLEAN.rename(columns={"y": " Y "})
    untidy.to_parquet(tmp_path / "t.parquet")
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame([["Trial"]]).to_excel(book, sheet_name="Notes", header=False, index=False)
        pd.DataFrame([["Trial"]]).to_excel(book, sheet_name="Data", header=False, index=False)
        untidy.to_excel(book, sheet_name="Data", startrow=2, startcol=1, index=False)
    pd.testing.assert_frame_equal(data_files.read(tmp_path / "t.parquet", names=NAMES).table, CLEAN)
    sheet = data_files.read(tmp_path / "t.xlsx", names=NAMES, sheet="Data")
    pd.testing.assert_frame_equal(sheet.table, CLEAN)
    with pytest.raises(BayescheckError, match=r"'Notes', 'Data'.*--sheet"):
        data_files.read(tmp_path / "t.xlsx")


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet"])
def test_a_damaged_file_is_refused(tmp_path, name):
    (tmp_path / name).write_text("y\n1\n")
    with pytest.raises(BayescheckError, match="it is not a"):
        data_files.read(tmp_path / name)


def test_a_missing_or_oversized_file_is_refused(tmp_path):
    with pytest.raises(BayescheckError, match="No such file"):
        data_files.read(tmp_path / "big.csv")
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(data_files.MOST_BYTES + 1)
    with pytest.raises(BayescheckError, match="limit of 100 MB"):
        data_files.read(tmp_path / "big.csv")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("label", ["é", "Bogotá", "ÀÉÈ ÑUÑOA", "± ½ €", "coding: cp1252 µ"])
def test_the_encodings_of_spreadsheets_give_one_table(read, encoding, label):
    for plain in (0, 3000):
        text = "é,arm,y\r\n" + "0,a,1\r\n" * plain + f"0,{label},2\r\n"
        table = read(text.encode(encoding)).table
        assert table.iloc[-1].to_dict() == {"é": 0, "arm": label, "y": 2}


@pytest.mark.parametrize(("decimal", "text"), [(",", "2,5"), (None, "2,5"), (".", "2.5")])
def test_the_decimal_mark_does_not_apply_to_the_numbers_of_a_sheet(tmp_path, decimal, text):
    numbers = [1.234, -1e-7, 1000]
    sheet = {"y": [1.234, text, 3], "dose_mg": numbers, "arm": [1.5, "a", "b"]}
    pd.DataFrame(sheet).to_excel(tmp_path / "t.xlsx", index=False)
    table = data_files.read(tmp_path / "t.xlsx", names=NAMES, decimal=decimal).table
    assert table.to_dict("list") == sheet | {"y": [1.234, 2.5, 3], "arm": ["1.5", "a", "b"]}


def test_labels_that_differ_only_in_spelling_are_pointed_out(read):
    [finding] = read("arm,y\nControl,1\nb,2\ncontrol.,3\n").findings
    assert "'Control' and 'control.'" in finding.message
    assert not read("arm,y\n1a,1\n1b,2\n1a\0,3\n").findings
