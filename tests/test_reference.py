"""Every public name is in the reference, with a docstring and an example that runs."""

import doctest
import importlib
import inspect
import operator
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.main import get_command

import mcscore
from mcscore._cli.app import app

PACKAGE = Path(mcscore.__file__).parent
DOCS = Path(__file__).parent.parent / "docs"
# The optional package that a module, or one example, needs.
NEEDS = {
    "mcscore.distributed": "distributed",
    "mcscore.plot": "matplotlib",
    "mcscore.roll.torch": "torch",
    "mcscore.torch": "torch",
    "mcscore.torch.Network.from_diffusers": "diffusers",
}


def public_modules():
    """Find them by their files, since some need an extra to be imported."""
    for file in sorted(PACKAGE.rglob("*.py")):
        parts = file.relative_to(PACKAGE.parent).with_suffix("").parts
        if "._" not in (path := ".".join(parts).removesuffix(".__init__")):
            yield path


def load(path):
    if path in NEEDS:
        pytest.importorskip(NEEDS[path])
    return importlib.import_module(path)


def public_names(module):
    """Give the functions and classes, and the methods and properties that we wrote for those."""
    for name in module.__all__:
        value = getattr(module, name)
        if not inspect.ismodule(value):
            yield name
        for member, found in inspect.getmembers(value) if inspect.isclass(value) else ():
            function = found.fget if isinstance(found, property) else found
            home = getattr(function, "__module__", None) or ""
            ours = inspect.isroutine(function) and home.startswith("mcscore.")
            if ours and member[0] != "_" and member != "extra_repr":  # PyTorch calls that
                yield f"{name}.{member}"


def examples():
    """Give each function, class and method once, or a module that cannot be imported."""
    found = {}
    for path in public_modules():
        try:
            module = load(path)
        except pytest.skip.Exception:
            found[path] = path, "*"
            continue
        for name in public_names(module):
            value = operator.attrgetter(name)(module)
            if callable(value) and value is not mcscore.ReliabilityWarning:
                owner = f"{value.__module__}.{value.__qualname__}"
                if owner not in found or name == value.__qualname__:
                    found[owner] = path, name
    return list(found.values())


@pytest.mark.parametrize("path", list(public_modules()))
def test_public_names_are_in_the_reference(path):
    module = load(path)
    pages = "".join(page.read_text("utf-8") for page in DOCS.glob("reference/*.md"))
    listed = set(re.findall(rf"^::: {re.escape(path)}\.(\w+)$", pages, re.M))
    names = list(public_names(module))
    assert listed == {name for name in names if "." not in name}
    assert not [name for name in names if not operator.attrgetter(name)(module).__doc__]


@pytest.fixture(scope="module")
def anchors(tmp_path_factory):
    pytest.importorskip("mkdocstrings")
    site = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", site]
    run = subprocess.run(command, cwd=DOCS.parent, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    pages = "".join(page.read_text("utf-8") for page in site.glob("reference/*.html"))
    return set(re.findall(r'<h\d id="(mcscore[\w.]+)"', pages))


@pytest.mark.parametrize("path", list(public_modules()))
def test_the_site_shows_every_member(path, anchors):
    """What a model inherits from `ScoreModel` is shown once, there."""
    module = load(path)
    for name in public_names(module):
        owner, _, member = name.partition(".")
        shared = member and issubclass(getattr(module, owner), mcscore.ScoreModel)
        assert f"{path}.{name}" in anchors or (shared and f"mcscore.ScoreModel.{member}" in anchors)


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    local = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=1, processes=False, silence_logs=50, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize(("path", "name"), examples())
def test_example(path, name, request, tmp_path, monkeypatch):
    value, names = operator.attrgetter(name)(load(path)), {"np": np, "mcscore": mcscore}
    if package := NEEDS.get(f"{path}.{name}"):
        pytest.importorskip(package)
    if NEEDS.get(path) == "torch":
        names["torch"] = pytest.importorskip("torch")
    elif path == "mcscore.distributed":
        request.getfixturevalue("client")
    elif path == "mcscore.plot":
        pyplot = pytest.importorskip("matplotlib.pyplot")
        pyplot.switch_backend("agg")
        request.addfinalizer(lambda: pyplot.close("all"))
    monkeypatch.chdir(tmp_path)

    test = doctest.DocTestParser().get_doctest(inspect.getdoc(value), names, name, None, None)
    report = []
    failed, tried = doctest.DocTestRunner(verbose=False).run(test, out=report.append)
    assert tried, "the docstring has no example"
    assert not failed, "".join(report)


def test_docs_mention_the_current_flags(root):
    parameters = [p for command in get_command(app).commands.values() for p in command.params]
    flags = {o for p in parameters for o in p.opts + p.secondary_opts if o[0] == "-"}
    manual = (root / "docs/cli.md").read_text("utf-8")
    assert not flags - set(re.findall(r"--?[a-z][a-z-]*", manual))
