import gc
import runpy
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from mcscore._cli import comparison
from mcscore._cli.app import main

# Seeded, and with no deadline, since a first call compiles.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or each collection goes through all that the libraries made on import


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parent.parent


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run the command line in this process."""
    monkeypatch.setattr(comparison, "PAUSE_SECONDS", 0)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["mcscore", *map(str, arguments)])
        with warnings.catch_warnings(), pytest.raises(SystemExit) as stop:
            warnings.resetwarnings()
            warnings.simplefilter("ignore", DeprecationWarning)
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code or 0, out=out, err=err)

    return run


@pytest.fixture
def example():
    """Load a script in `examples/` without running its command."""
    folder = Path(__file__).parent.parent / "examples"
    return lambda name: SimpleNamespace(**runpy.run_path(str(folder / f"{name}.py")))
