"""Files as samplers, simulations and archivers write them, through the reader and the command."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mcscore import ScoreEstimator
from mcscore.io import read

X = np.random.default_rng(0).standard_normal((24, 2))
FRAME = pd.DataFrame(X, columns=["a", "b"])
COUNT = np.arange(24)


def rows(x=X, sep=","):
    return pd.DataFrame(x).to_csv(sep=sep, header=False, index=False, lineterminator="\n")


def stan(body, **settings):
    lines = "".join(f"#   {name} = {value}\n" for name, value in settings.items())
    return f"# stan_version_major = 2\n{lines}a,b\n{body}"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "t.txt").write_text(text, "utf-8")
        return "t.txt"

    return write


@pytest.fixture
def reads(cli, caplog):
    """Check what both readers find in a file, and that both give some notes."""

    def reads(path, expected=FRAME, notes=()):
        found, run = read(path), cli("summary", path, "--out", "out.npz")
        assert run.code == 0, run.err
        with np.load("out.npz") as saved:
            assert list(found) == list(saved["columns"]) == list(expected)
            assert_allclose(saved["mean"][0], expected.mean())
        assert_array_equal(found, expected)
        for note in notes:
            assert note in caplog.text and note in run.err
        return run.err

    return reads


@pytest.fixture
def refuses(cli):
    def refuses(path, cause):
        with pytest.raises(ValueError, match=cause):
            read(path)
        run = cli("summary", path)
        assert (run.code, run.err.count("\n")) == (2, 1) and cause in run.err

    return refuses


def test_plumed_fields(write, reads, refuses):
    header, body = "#! FIELDS a b\n#! SET min_a -pi\n", rows(sep=" ")
    assert "--no-header" not in reads(write(header + body))
    reads(write(header + rows(X[:9], " ") + header + rows(X[9:], " ")))
    assert list(read("t.txt", header=False)) == ["x0", "x1"]
    refuses(write(header + body + "#! FIELDS b a\n" + body), "row 27: the FIELDS change")
    refuses(write("#! FIELDS a b c\n" + body), "FIELDS has 3 names and the rows have 2")


@pytest.mark.parametrize("header", ["#! FIELDS a b\n", "#   a   b\n"])
def test_names_among_no_break_spaces(write, reads, header):
    reads(write(header.replace(" ", "\N{NO-BREAK SPACE}") + rows(sep=" ")))


def test_names_from_a_comment_can_be_refused(write, reads, cli, caplog):
    path, names = write("# posterior draws\n" + rows()), ["posterior", "draws"]
    told = reads(path, FRAME.set_axis(names, axis=1), ["posterior, draws came from a comment"])
    assert "pass --no-header" in told and "pass header=False" in caplog.text
    assert "x0, x1" in cli("summary", path, "--no-header").err
    assert "from a comment" not in cli("summary", path, "--header").err


@pytest.mark.parametrize(
    ("name", "flag", "argument"),
    [("weight", "--weights", "as weights="), ("log_weight", "--log-weights", "as log_weights=")],
)
def test_a_column_of_weights_is_pointed_out(write, reads, cli, caplog, name, flag, argument):
    frame = FRAME.assign(**{name: 1 + COUNT % 3})
    path = write(f"# a b {name}\n" + rows(frame, " "))
    assert f"pass {flag} {name}" in reads(path, frame) and argument in caplog.text
    assert flag in cli("summary", path, "--columns", "a").err
    for chosen in (flag, "--columns", "--report"):
        assert flag not in cli("summary", path, chosen, name).err


def test_names_that_hold_a_flag_are_not_reworded(write, reads):
    for name in ("x--skip", "--skip", "skip="):
        reads(write(FRAME.assign(**{name: "y"}).to_csv(index=False)), notes=[f"column: {name}"])


def test_the_variational_mean_is_no_draw(write, reads, refuses):
    mean = "# Stepsize adaptation complete.\n# eta = 1\n9,9\n"
    reads(write(stan(mean + rows(), method="variational")), notes=["skipped 1 variational mean"])
    refuses(write(stan(mean, method="variational")), "holds only 1 variational mean")


def test_the_variational_mean_is_known_by_its_density(write, reads, refuses):
    head = stan("", method="variational").replace("a,b", "a,b,log_p__")
    mean, draws = "9,9,0\n", rows(FRAME.assign(density=-1))
    reads(write(head + mean + draws), notes=["skipped 1 variational mean"])
    assert "variational mean" not in reads(write(head + draws))
    refuses(write(head + "m,s,-\n" + mean + draws), "row 4: column 'log_p__' has '-'")


@pytest.mark.parametrize("method", ["optimize", "log_prob"])
def test_stan_output_without_draws_serves_only_as_points(write, refuses, cli, method):
    refuses(write(stan(rows(), method=method)), f"Stan's {method} method")
    FRAME.to_csv("draws.csv", index=False)
    assert cli("sweep", "draws.csv", "--points", "t.txt").code == 0


@pytest.mark.parametrize("saved", ["1", "true"])
def test_saved_warmup(write, reads, refuses, saved):
    settings = {"method": "sample (Default)", "num_warmup": 49, "save_warmup": saved, "thin": 2}
    for end in ("", "# Adaptation terminated\n"):
        refuses(write(stan(rows() + end, **settings)), "holds only 24 warm-up draws")
        reads(write(stan("9,9\n" * 25 + end + rows(), **settings)), notes=["25 warm-up draws"])
    reads(write(stan(rows(), **settings, algorithm="fixed_param")))
    reads(write(stan(rows(), **settings | {"save_warmup": "0 (Default)"})))


@pytest.mark.parametrize("name", ["draw", "iteration", "index"])
def test_whole_numbers_are_data_whatever_their_name(write, reads, rng, name):
    goals = rng.integers(6, size=24)
    for values in (goals, np.sort(goals), COUNT % 2, 0 * COUNT):
        frame = pd.DataFrame({"win": goals[::-1], name: values, "loss": goals % 4})
        reads(write(frame.to_csv(index=False)), frame)


@pytest.mark.parametrize(
    "labels",
    [
        {"draw": COUNT},
        {"iteration": 1000 + 5 * COUNT},
        {"draw": COUNT**2},
        {"draw": COUNT % 12},
        {"draw": COUNT // 2},
        {"draw": COUNT * 7 % 24},
        {"draw": COUNT // 4, "chain": COUNT % 4},
        {"index": COUNT * 31 % 97},
        {".draw": COUNT * 31 % 97},
    ],
)
def test_a_count_of_rows_is_not_data(write, reads, labels):
    reads(write(FRAME.assign(**labels).to_csv(index=False)), notes=[f": {', '.join(labels)}"])


def test_a_parquet_folder_has_every_file_s_columns(tmp_path, reads, cli):
    (folder := tmp_path / "t.parquet").mkdir()
    pd.DataFrame({"a": [1, 2]}).to_parquet(folder / "0.parquet")
    FRAME.to_parquet(folder / "1.parquet")
    assert_array_equal(read(folder), X)
    run = cli("summary", folder, "--out", "out.npz")
    assert "dropped 2 rows of 26 for a missing value in b" in run.err
    assert_allclose(np.load("out.npz")["mean"], [[(X[:, 0].sum() + 3) / 26, X[:, 1].mean()]])
    assert "dropped" not in cli("summary", folder, "--columns", "a").err


def test_partitions_are_pointed_out(reads):
    FRAME.assign(run=1).to_parquet("t.parquet", partition_cols=["run"])
    reads("t.parquet", notes=["run=1 are not read"])


def test_partitions_that_are_chains(reads):
    FRAME.assign(chain=COUNT // 12).to_parquet("t.parquet", partition_cols=["chain"])
    told = reads("t.parquet")
    assert "in 2 chains" in told and "not read" not in told


def test_plumed_time_is_not_data(write, reads, cli):
    path = write("#! FIELDS time a b\n" + rows(np.c_[COUNT / 2, X], " "))
    assert "in 1 chain" in reads(path, notes=["column: time"])
    assert "mean_time" in cli("summary", path, "--report", "time").out


@pytest.mark.parametrize("name", ["draw", "iteration", ".draw", "id"])
def test_a_count_with_an_empty_cell_is_not_data(write, reads, name):
    counts = pd.DataFrame({name: np.where(COUNT == 5, np.nan, COUNT)})
    reads(write(counts.join(FRAME).to_csv(index=False)), notes=[f"column: {name}"])


def test_an_empty_chain_cell_is_named(write, refuses, cli):
    path = write(FRAME.assign(chain=np.where(COUNT == 5, np.nan, COUNT // 6)).to_csv(index=False))
    refuses(path, "row 7: column 'chain' does not say")
    assert "using 2 columns" in cli("summary", path, "--independent").err


def test_weights_that_a_format_defines(write, cli, caplog):
    weights = 1 + COUNT % 3
    cobaya = "#  weight minuslogpost a b\n" + rows(np.c_[weights, X[:, 0] ** 2, X], " ")
    for text in (cobaya, FRAME.assign(**{".log_weight": np.log(weights)}).to_csv(index=False)):
        for columns in ([], ["--columns", "a,b"]):
            run = cli("summary", write(text), *columns, "--out", "out.npz")
            assert_allclose(np.load("out.npz")["mean"][0, -2:], np.average(X, 0, weights))
            assert "weights the rows, as" in run.err and "weight" not in run.out
        caplog.clear()
        assert len(read("t.txt")) == 24 and "the index level log_weight" in caplog.text
        found = ScoreEstimator(read("t.txt", columns=["a", "b"])).log_weights
        assert_allclose(np.exp(found), weights / weights.sum())


def test_parquet_columns_that_are_not_numbers_or_text(reads, cli):
    others = {"binary": [b"\xff\x00"] * 24, "list": list(X), "record": [{"k": 1}] * 24}
    FRAME.assign(**others).to_parquet("t.parquet")
    reads("t.parquet", notes=[f"left out 1 {kind} column: {kind}" for kind in others])
    for kind in others:
        assert f"is a {kind} column" in cli("summary", "t.parquet", "--columns", kind).err


def test_npz_members_that_are_not_columns(reads, refuses):
    np.savez("t.npz", **FRAME, seed=7, options={"k": 1})
    with zipfile.ZipFile("t.npz", "a") as archive:
        archive.writestr("README", "Two columns")
    notes = ["1 single value: seed", "1 pickled object: options", "1 non-array member: README"]
    reads("t.npz", notes=notes)
    np.savez("t.npz", seed=7)
    refuses("t.npz", "has no arrays of plain numbers; left out 1 single value")


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zip", ".tar.gz"])
def test_compressed_text(tmp_path, reads, refuses, suffix):
    FRAME.to_csv(path := tmp_path / f"t.csv{suffix}", index=False, lineterminator="\r\n")
    reads(path)
    for content in (path.read_bytes()[:200], b"a,b\n1,2\n"):
        path.write_bytes(content)
        refuses(path, "is damaged")


def test_an_archive_of_several_files_is_refused(refuses):
    with zipfile.ZipFile("t.zip", "w") as archive:
        for name in ("one.csv", "two.csv"):
            archive.writestr(name, rows())
    refuses("t.zip", "two.csv")


@pytest.mark.parametrize("content", [X.tobytes(), COUNT.tobytes()], ids=["floats", "integers"])
def test_a_binary_file(tmp_path, refuses, content):
    (tmp_path / "t.dat").write_bytes(content)
    refuses("t.dat", "not a text table")
