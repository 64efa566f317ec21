"""The code in the README, the docs and the examples runs."""

import importlib.util
import re
import runpy
import shlex
import subprocess
import sys
import warnings
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parent.parent
PAGES = {"README.md": ROOT / "README.md"} | {
    path.relative_to(ROOT / "docs").as_posix(): path for path in sorted(ROOT.glob("docs/**/*.md"))
}
TUTORIALS = ["index.md", "posteriors.md"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text("utf-8"), re.M | re.S)


@pytest.fixture(autouse=True)
def beside_the_data(tmp_path, monkeypatch):
    (tmp_path / "data").symlink_to(ROOT / "data")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_script(capsys, monkeypatch):
    """Run a script as the main module: in this process, unless it must have a new one."""

    def run(path, *arguments, fresh=False):
        for package in ("torch", "sklearn"):
            needed = re.search(rf"^ *(import|from) {package}", path.read_text("utf-8"), re.M)
            if needed and not importlib.util.find_spec(package):
                pytest.skip(f"needs {package}")
        if fresh:
            return subprocess.check_output([sys.executable, path, *arguments], text=True)
        monkeypatch.setattr(sys, "argv", [str(path), *arguments])
        with warnings.catch_warnings(), matplotlib.rc_context():
            warnings.resetwarnings()
            try:
                runpy.run_path(str(path), run_name="__main__")
            except SystemExit as stop:
                assert not stop.code
        pyplot.close("all")
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python") and p not in TUTORIALS])
def test_python(page, tmp_path, run_script):
    (script := tmp_path / "page.py").write_text("\n".join(blocks(page, "python")), "utf-8")
    # The README is a user's first process, and Dask's workers import the main module again.
    assert run_script(script, fresh=page in ("README.md", "dask.md"))


@pytest.mark.parametrize("page", ["README.md", "cli.md", "posteriors.md"])
def test_commands(page, cli):
    commands = re.findall(r"^mcscore (.*)", "".join(blocks(page, "sh")).replace("\\\n", ""), re.M)
    assert commands
    for command in commands:
        run = cli(*shlex.split(command, comments=True))
        assert run.code == 0 and run.out, run.err


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    for target in re.findall(r"\]\(([^)#]+)", PAGES[page].read_text("utf-8")):
        assert (PAGES[page].parent / target).exists(), target


def test_tutorial_prints_and_draws_what_it_shows(tmp_path, run_script):
    (script := tmp_path / "page.py").write_text("\n".join(blocks("index.md", "python")), "utf-8")
    assert run_script(script).split() == "".join(blocks("index.md", "text")).split()
    shown = re.findall(r"\]\(images/(.*)\)", PAGES["index.md"].read_text("utf-8"))
    assert shown and sorted(shown) == sorted(path.name for path in tmp_path.glob("*.png"))


def test_posteriors_prints_what_it_shows(tmp_path, run_script):
    code, shown = ("\n".join(blocks("posteriors.md", kind)) for kind in ("python", "text"))
    (script := tmp_path / "page.py").write_text(code, "utf-8")
    assert run_script(script).split() == shown.split()


def test_bandwidth_table(run_script):
    assert run_script(ROOT / "examples/bandwidth_table.py") in PAGES["roll.md"].read_text("utf-8")


def test_training_example(run_script):
    out = run_script(ROOT / "examples/train_with_roll.py", "--seeds", "2", "--steps", "30")
    rates = [float(rate) for rate in re.findall(r": (\S+) ±", out)]
    assert len(rates) == 10 and min(rates) > 0.25  # five times chance


def test_steering_example(run_script):
    out = run_script(ROOT / "examples/steer_denoiser.py", "--steps", "1000", "--samples", "500")
    errors = re.findall(r"total variation (.*)", out)
    assert len(errors) == 4 and max(map(float, errors)) < 0.15
    assert Path("steering.png").exists()


def test_posterior_example(run_script):
    rows = run_script(ROOT / "examples/tilt_posterior.py", "--samples", "3000").splitlines()[1:]
    means = [float(row.split()[2]) for row in rows if row.split()[1] == "mu"]
    assert means == sorted(means) and means[3] == pytest.approx(4.4, abs=0.3)


def test_free_energy_example(run_script):
    found, exact = re.findall(r": (\S+) kT", run_script(ROOT / "examples/free_energy.py"))
    assert float(found) == pytest.approx(float(exact), abs=0.25)
    assert Path("free_energy.png").exists()


def test_memorisation_example(run_script):
    *table, image, label = run_script(ROOT / "examples/memorisation.py").splitlines()[1:]
    _, entropy, _, error, left_out = np.array([row.split() for row in table], float).T
    assert entropy[0] == error[0] == 0 < left_out[0]
    assert entropy[-1] == pytest.approx(np.log(1797), abs=0.01)
    assert error[-1] == pytest.approx(left_out[-1], abs=0.001)
    assert float(image.split()[-1]) < float(label.split()[-1])
    assert Path("memorisation.png").exists() and Path("nearest.png").exists()
