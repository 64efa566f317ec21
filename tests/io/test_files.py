"""A file, however it was saved, reads like the clean one or gets one clear message."""

import gzip

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mcscore._cli.selection import Selection, local_samples
from mcscore.io._files import read_tables
from mcscore.io._table import Dialect

X = np.array([[1.5, -2.25], [0.1, 4.0], [-3.75, 0.5]])
ROWS = "1.5,-2.25\n0.1,4\n-3.75,0.5\n"
CLEAN = "a,b\n" + ROWS
FRAME = pd.DataFrame(X, columns=["a", "b"])


def read(*paths, columns=(), **dialect):
    selection = Selection(list(columns), None, None, False, [])
    return local_samples(read_tables(list(paths), Dialect(**dialect)), selection)


def check(samples, names=("a", "b"), x=X, note=None):
    """Check the values, and that there is the one note, or none."""
    assert samples.names == list(names)
    assert_array_equal(samples.x, x)
    notes = samples.table.notes
    assert any(note in own for own in notes) if note else not notes, notes


@pytest.fixture
def write(tmp_path):
    def write(text, name="t.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def each(cases):
    return pytest.mark.parametrize("case", cases.values(), ids=list(cases))


def labelled(header, *labels):
    rows = zip(labels, ROWS.splitlines(), strict=True)
    return header + "\n" + "".join(f"{label},{row}\n" for label, row in rows)


@each(
    {
        "clean": CLEAN,
        "tabs": CLEAN.replace(",", "\t"),
        "semicolons": CLEAN.replace(",", ";"),
        "bars": CLEAN.replace(",", "|"),
        "spaces": CLEAN.replace(",", " "),
        "aligned": "     a      b\n   1.5  -2.25 \n   0.1\t4\n -3.75    0.5\n",
        "padded": CLEAN.replace(",", " ,  ").replace("\n", " \n"),
        "byte-order mark": "\ufeff" + CLEAN,
        "crlf": CLEAN.replace("\n", "\r\n"),
        "cr": CLEAN.replace("\n", "\r"),
        "no last newline": CLEAN.strip(),
        "blank end": CLEAN + "\n\n",
        "quoted": '"a","b"\n"1.5","-2.25"\n"0.1","4"\n"-3.75","0.5"\n',
        "trailing separator": CLEAN.replace("\n", ",\n"),
        "trailing separator in rows": "a,b\n" + ROWS.replace("\n", ",\n"),
        "trailing separator in header": "a,b,\n" + ROWS,
        "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}"),
        "exponent": CLEAN.replace("1.5", "+15E-1"),
        "hash before header": "#" + CLEAN,
    }
)
def test_reads_like_the_clean_file(write, case):
    check(read(write(case)))


@each(
    {
        "blank rows": (CLEAN.replace("4\n", "4\n\n , \n"), "2 blank rows"),
        "blank first rows": ("\n" + CLEAN.replace("b\n", 'b\n""\n'), "2 blank rows"),
        "blank aligned row": (CLEAN.replace(",", " ") + "  \n", "1 blank row"),
        "title": ("Results\n" + CLEAN, "1 title row"),
        "padded titles": ("Results,\nRun 7,\n,\n" + CLEAN, "2 title rows"),
        "title with a comma": ("Draws from May, by region\n" + CLEAN, "1 title row"),
        "title with a date": ("Exported on,2024-05-01\n\n" + CLEAN, "1 title row"),
        "sep line": ("sep=;\n" + CLEAN.replace(",", ";"), "1 title row"),
        "comments": ('# 5" disk\n' + CLEAN.replace("4\n", "4\n# 1,2\n") + "#end", "3 comment"),
        "blank column": (labelled(",a,b", "", "", ""), "1 blank column"),
        "empty column": (labelled("c,a,b", "", "NA", ""), "1 empty column: c"),
        "text": (labelled("c,a,b", "Model 3 2020", '"x, y"', "z"), "1 text column: c"),
        "dates": (labelled("c,a,b", *["2024-05-01 12:00"] * 3), "1 text column: c"),
        "hash in cells": (labelled("c,a,b", "#1", "#ff0000", "#3"), "1 text column: c"),
        "newlines in cells": (labelled("c,a,b", *['"x\n\n# y"'] * 3), "span lines, first in row 2"),
        "totals": (labelled("c,a,b", *"xyz") + "Total,-2.15,2.25\n", "1 totals row"),
        "totals among numbers": (CLEAN + "Total:,2.25\n\n", "1 totals row"),
        "pandas index": (FRAME.to_csv(), "column: index"),
        "pandas index read back": (labelled("Unnamed: 0,a,b", 7, 3, 9), "column: Unnamed: 0"),
        "counter": (labelled("id,a,b", 1, 2, 3), "column: id"),
        "chain": (labelled(".chain,a,b", 1, 1, 2), "column: .chain"),
        "write.csv": (labelled('"","a","b"', '"1"', '"2"', '"3"'), "column: index"),
        "write.table": (labelled('"a","b"', '"3"', '"1"', '"2"').replace(",", " "), "index"),
        "write.table unquoted": (labelled("a,b", *"xyz").replace(",", "\t"), "index"),
    }
)
def test_what_is_left_out_is_noted(write, case):
    check(read(write(case[0])), note=case[1])


@each(
    {
        "long row": ("1,2\n" * 1000 + "1,2,3\n", "row 1001: 3 fields where the table has 2"),
        "long first row": ("a,b\n1,2,3\n" + ROWS, "row 2: 3 fields"),
        "short row": (CLEAN + "7\n" + ROWS, "row 5: 1 field where the table has 2"),
        "footer": (CLEAN + "\nSource: survey\n", "row 6: 1 field"),
        "short header": ("a,b\n" + "1.5,2.5,3.5\n" * 3, "row 1: the header has 2 fields"),
        "stray word": (CLEAN + "\n# note\n1,oops\n", "row 7: column 'b' has 'oops'"),
        "stray word first": ("a,b\n\nabout 1.5,2\n" + ROWS, "row 3: column 'a' has 'about 1.5'"),
        "after a long cell": (labelled("c,a,b", '"x\ny"', "y", "z") + "w,1,?\n", "row 6: column"),
        "cell error": (CLEAN + "#DIV/0!,1\n", "row 5: column 'a' has '#DIV/0!'"),
        "units": ("a,b\nmm,kg\n" + ROWS, "row 2: column 'a' has 'mm'"),
        "infinity": (CLEAN + "1,inf\n", "row 5: column 'b' has inf"),
        "open quote": (CLEAN + '"1,2\n3,4\n', "row 5: a quotation mark is never closed"),
        "nul": (CLEAN + "1\x002,3\n", "row 5: there is a NUL"),
        "numbered columns": ("0,1\n" + ROWS, "pass --header or --no-header"),
        "numbered column": ("0\n1.5\n2.5\n", "pass --header or --no-header"),
        "years": ("place,2010,2020\nx,1.5,2.5\ny,0.5,1.5\n", "pass --header or --no-header"),
        "same name twice": ("a,a\n" + ROWS, "2 columns named 'a'"),
        "empty": ("", "has no rows"),
        "only a header": ("a,b\n", "has no rows"),
        "only comments": ("# a\n", "has no rows"),
        "only text": ("a,b\nx,y\nz,w\n", "no columns of numbers"),
        "no complete row": ("a,b\n1,\n,2\n", "every row"),
    }
)
def test_faults_get_one_message(cli, write, case):
    result = cli("summary", write(case[0]), "--s", "0,0.1")
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1)
    assert case[1] in result.err


@each(
    {
        "semicolons": ("a;b\n1,5;-2,25\n0,1;4\n-3,75;0,5\n", ["a", "b"]),
        "quoted": ('a,b\n"1,5","-2,25"\n"0,1",4\n"-3,75","0,5"\n', ["a", "b"]),
        "spaces": ("1,5 -2,25\n0,1 4\n-3,75 0,5\n", ["x0", "x1"]),
        "one column": ("a\n1,5\n0,1\n-3,75\n", ["a"]),
    }
)
def test_decimal_comma_is_asked_for(cli, write, case):
    path, names = write(case[0]), case[1]
    with pytest.raises(ValueError, match=r'row \d: .*decimal=","'):
        read(path)
    assert "pass --decimal , " in cli("summary", path).err
    check(read(path, decimal=","), names, X[:, : len(names)])


def test_point_is_refused_with_decimal_comma(write):
    with pytest.raises(ValueError, match=r"row 3: .*'1.234'.*thousands"):
        read(write("a\n1,5\n1.234\n"), decimal=",")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_asked_for(cli, write, encoding):
    path = write("é,b\n" + ROWS, encoding=encoding)
    with pytest.raises(ValueError, match="its encoding=,"):
        read(path)
    assert "its --encoding," in cli("summary", path).err
    check(read(path, encoding=encoding), ["é", "b"])


def test_options_settle_the_layout(write):
    path = write("0,1\n" + ROWS)
    check(read(path, header=True), ["0", "1"])
    check(read(path, header=False), ["x0", "x1"], [[0, 1], *X])
    check(read(write("1,2,3\n# c\n" + CLEAN), skip=2))
    check(read(write(CLEAN.replace(",", ":")), sep=":"))


@each(
    {
        "no header": (ROWS, ["x0", "x1"], X),
        "one column": ("1.5\n2.5\n3.5\n", ["x0"], [[1.5], [2.5], [3.5]]),
        "one name with a space": ("body mass\n1.5\n2\n", ["body mass"], [[1.5], [2]]),
        "one column and a separator": ("a,\n1.5,\n2,\n", ["a"], [[1.5], [2]]),
        "names in a comment": ("# a b\n0 1\n1.5 2\n", ["a", "b"], [[0, 1], [1.5, 2]], "comment"),
        "one row": ("a,b\n1,2\n", ["a", "b"], [[1, 2]]),
        "integers below": ("1.5,2\n3,4\n5,6\n", ["x0", "x1"], [[1.5, 2], [3, 4], [5, 6]]),
        "late decimal": ("a\n" + "1\n" * 50_000 + "1.6\n", ["a"], [[1]] * 50_000 + [[1.6]]),
        "id that is data": ("id,b\n5,1\n2,3\n", ["id", "b"], [[5, 1], [2, 3]]),
    }
)
def test_every_value_is_kept(write, case):
    check(read(write(case[0])), *case[1:])


@pytest.mark.parametrize("row", ["#N/A,1", ",1", "1,", "NA,NA", "1, null ", "nan,1", "N/a,1"])
def test_missing_values_are_counted(write, row):
    for text in (f"a,b\n{row}\n{ROWS}", f"{CLEAN}{row}\n"):
        check(read(write(text)), note="dropped 1 row of 4 for a missing value")


def test_only_columns_in_use_drop_rows(write):
    check(read(write(labelled("c,a,b", 1, "", "oops")), columns=["a,b"]))


def test_totals_without_a_label_are_left_out(write):
    path = write(CLEAN + ROWS + "-4.3,4.5\n")
    check(read(path), x=[*X, *X], note="skipped 1 unlabelled totals row")
    check(read(path, path), x=[*X] * 4, note="skipped 1 unlabelled totals row")


@pytest.mark.parametrize("label", ["", "Gesamt"])
def test_totals_of_values_that_were_rounded_or_are_missing(write, rng, label):
    x = pd.DataFrame(rng.normal([10, 0], 1, (200, 2)), columns=["a", "b"])
    x.loc[5, "b"] = np.nan
    text = pd.concat([x, x.sum().to_frame(label).T]).round(2).to_csv()
    check(read(write(text)), x=x.dropna().round(2), note="unlabelled totals row")


@pytest.mark.parametrize("values", [[0] * 8 + [1, 1], [1, -1] * 5 + [2, 2], 2 ** np.arange(20)])
def test_a_sum_by_chance_is_a_sample(write, values):
    check(read(write("a\n" + "\n".join(map(str, values)))), ["a"], np.c_[values])


def test_total_may_be_a_category(write):
    check(read(write(labelled("c,a,b", "total", "part", "total"))), note="1 text column")


def test_index_without_names(write):
    x = np.tile(X, (4, 1))
    for header in (True, False):
        samples = read(write(pd.DataFrame(x).to_csv(header=header)))
        check(samples, ["0", "1"] if header else ["x0", "x1"], x, "column: index")


def test_one_column_with_an_index(write):
    for text in (FRAME.a.to_csv(), '"a"\n"1" 1.5\n"2" 0.1\n"3" -3.75\n'):
        check(read(write(text)), ["a"], X[:, :1], "column: index")


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
@pytest.mark.parametrize("header", ["", "a b", "a,b", "a, b"])
def test_savetxt_is_read_exactly(tmp_path, rng, delimiter, header):
    x = rng.normal(size=(50, 2))
    np.savetxt(tmp_path / "t.txt", x, delimiter=delimiter, header=header)
    names, note = (["a", "b"], "came from a comment") if header else (["x0", "x1"], None)
    check(read(tmp_path / "t.txt"), names, x, note)


def test_comment_that_is_not_names(write):
    check(read(write("# seed: 7\n" + ROWS)), ["x0", "x1"], note="1 comment line")


def test_very_wide_rows(tmp_path, rng):
    x = rng.normal(size=(2, 6000))
    np.savetxt(tmp_path / "t.txt", x, header="one, two")
    assert_array_equal(read(tmp_path / "t.txt").x, x)


def test_gzip(tmp_path):
    path, packed = tmp_path / "t.CSV.GZ", gzip.compress(CLEAN.encode())
    path.write_bytes(packed)
    check(read(path))
    path.write_bytes(packed[:-12])
    with pytest.raises(ValueError, match="damaged"):
        read(path)


def test_npy(tmp_path):
    path = tmp_path / "t.npy"
    counting = np.arange(12)[:, None] * [1, 2]  # an array saves no index
    for x in (X, X.astype(">f4"), np.asfortranarray(X), counting):
        np.save(path, x)
        check(read(path), ["x0", "x1"], x)
    np.save(path, X[:, 0])
    check(read(path), ["x0"], X[:, :1])
    np.save(path, FRAME.to_records(index=False))
    check(read(path))


def test_npz(tmp_path):
    path = tmp_path / "t.npz"
    np.savez(path, X)
    check(read(path), ["x0", "x1"])
    np.savez_compressed(path, a=X[:, 0], theta=X)
    check(read(path, columns=["a,theta[1]"]), ["a", "theta[1]"])
    np.savez(path, samples=X, columns=["a", "b"])
    check(read(path))
    np.savez(path, a=X, b=X[:2])
    with pytest.raises(ValueError, match=r"a \(3, 2\), b \(2, 2\)"):
        read(path)


@each(
    {
        "chains": (np.ones((4, 10, 2)), "merge chain and draw"),
        "complex": (X + 1j, "complex"),
        "pickled": (np.array([{}]), "plain numbers"),
        "empty": (X[:0], "no rows"),
    }
)
def test_unusable_arrays(tmp_path, case):
    np.save(tmp_path / "t.npy", case[0])
    with pytest.raises(ValueError, match=case[1]):
        read(tmp_path / "t.npy")


def test_parquet(tmp_path):
    pytest.importorskip("pyarrow")
    path = tmp_path / "t.parquet"
    FRAME.to_parquet(path)
    check(read(path))
    FRAME.set_axis([7, 3, 9]).to_parquet(path)
    check(read(path), note="column: index")
    FRAME.set_index("a").to_parquet(path)
    check(read(path), ["b"], X[:, 1:], "column: a")
    check(read(path, columns=["a,b"]))
    FRAME.astype("Float64").assign(c=pd.Timestamp(0), d=pd.Categorical([*"xyx"])).to_parquet(path)
    check(read(path), note="2 text columns: c, d")


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".gz", ".parquet", ".xlsx"])
def test_wrong_suffix_or_no_file(cli, write, tmp_path, suffix):
    if suffix == ".parquet":
        pytest.importorskip("pyarrow")
    for path in (write(CLEAN, "t" + suffix), tmp_path / f"absent{suffix}"):
        result = cli("summary", path)
        assert result.code == 2
        assert path.name in result.err


def test_cmdstan_chains(write):
    def chain(number, warmup):
        return write(
            f"# model = m\n# id = {number}\nlp__,accept_stat__,beta.1,beta.2\n{warmup}"
            "# Adaptation terminated\n# Diagonal elements of inverse mass matrix:\n# 0.05, 0.07\n"
            + "".join(f"-6.5,1,{row}\n" for row in ROWS.splitlines())
            + "# \n#  Elapsed Time: 0.1 seconds (Warm-up)\n",
            f"chain{number}.csv",
        )

    paths = chain(1, ""), chain(2, "-90,0,9,9\n" * 2)
    for note in ("chain2.csv: skipped 2 warm-up draws", "columns: lp__, accept_stat__"):
        check(read(*paths), ["beta.1", "beta.2"], [*X, *X], note)
    assert read(*paths, columns=["beta[2],lp__"]).names == ["beta.2", "lp__"]


def test_cmdstan_without_its_settings_and_with_tabs(write):
    text = "a,b\n9,9\n# Adaptation terminated\n" + ROWS
    check(read(write(text.replace(",", "\t"))), note="skipped 1 warm-up draw")


def test_open_quote_in_a_large_file_names_its_row(write):
    with pytest.raises(ValueError, match="row 5: a quotation mark is never closed"):
        read(write(CLEAN + '"' + ROWS * 10_000))


def test_decimal_commas_parsed_in_one_file_and_not_another(write):
    text = CLEAN.replace(",", ";").replace(".", ",")
    paths = write(text), write(text.replace("-", "\N{MINUS SIGN}"), "u.csv")
    check(read(*paths, decimal=","), x=[*X, *X])


def test_several_files(write):
    first = write(CLEAN)
    other = write(FRAME[["b", "a"]].rename(columns=str.upper).to_csv(), "u.csv")
    check(read(first, other), x=[*X, *X], note="u.csv: left out index")
    with pytest.raises(ValueError, match=r"t.csv has a, b and .*u.csv has a, c"):
        read(first, write("a,c\n" + ROWS, "u.csv"))
    with pytest.raises(ValueError, match="u.csv, row 5: column 'b'"):
        read(first, write(CLEAN + "1,x\n", "u.csv"))


def test_file_name_is_not_a_pattern(write):
    write("a,b\n9,9\n", "run1.csv")
    check(read(write(CLEAN, "run[1].csv")))


def test_names_match_loosely(write):
    path = write(' Durée ,"theta[1,2]"\n' + ROWS)
    for columns in (["DURE\u0301E", "theta[1,2]"], [" durée, Theta[1, 2]"]):
        check(read(path, columns=columns), ["Durée", "theta[1,2]"])
    with pytest.raises(ValueError, match=r"no column 'c'; it has Durée, theta\[1,2\]"):
        read(path, columns=["c"])


def test_notes_go_to_standard_error(cli, write, tmp_path):
    path = write("c,[bold]a,b\nx,1,1000\ny,3,5000\nz,,1\n", "[red]t.csv")
    result = cli("summary", path, "--out", tmp_path / "out.npz")
    assert result.code == 0
    assert_allclose(np.load(tmp_path / "out.npz")["mean"], [[2, 6001 / 3]])
    for note in ("1 text column: c", "1 row of 3 for a missing value in [bold]a", "--standardize"):
        assert note in result.err
        assert note not in result.out
    assert "--standardize" not in cli("summary", path, "--standardize").err


def test_weights(cli, write, tmp_path):
    path, out = write("a,w,log\n1,1,0\n5,3,-inf\n"), tmp_path / "out.npz"
    for option, name, mean in [("--weights", "w", 4), ("--log-weights", "log", 1)]:
        assert cli("summary", path, "--columns", "a", option, name, "--out", out).code == 0
        assert_allclose(np.load(out)["mean"], [[mean]])
    result = cli("summary", write("a,w\n1,1\n2,-1\n"), "--weights", "w")
    assert "row 3: column 'w' has a negative weight" in result.err
