"""The source keeps to the layer table in the docs."""

import ast
import graphlib
import re
from importlib.util import resolve_name
from pathlib import Path

import pytest

import mcscore

PACKAGE = Path(mcscore.__file__).parent
MANUAL = (Path(__file__).parent.parent / "docs/architecture.md").read_text("utf-8")
ROWS = re.findall(r"^\| (`.*?) \|(.*)", MANUAL.split("## Layers")[1].split("\n## ")[0], re.M)
LAYERS = {
    name: depth
    for depth, (where, _) in enumerate(ROWS)
    for name in re.findall(r"`(\w+)(?:/|\.py)`", where)
}
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): ast.parse(path.read_text("utf-8"))
    for path in sorted(PACKAGE.rglob("*.py"))
    if not (path.parent == PACKAGE and path.stem.startswith("__"))
}


def imports(module):
    """Give the dotted name, within the package, of everything that a module imports from it."""
    parent = f"mcscore.{module}".rpartition(".")[0]
    for node in ast.walk(MODULES[module]):
        if isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), parent)
            names = [f"{source}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name[8:] for name in names if name.startswith("mcscore."))


def test_the_table_names_every_folder():
    folders = {f"`{path.parent.name}/`" for path in PACKAGE.glob("*/**/*.py")}
    assert folders <= set(re.findall(r"`\w+/`", str(ROWS)))
    assert set(LAYERS) == {module.split(".")[0] for module in MODULES}


def test_imports_point_down_the_table():
    upward = [
        (module, name)
        for module in MODULES
        for name in imports(module)
        if name != "__version__" and LAYERS[name.split(".")[0]] < LAYERS[module.split(".")[0]]
    ]
    assert not upward


def test_no_modules_import_each_other():
    def source(name):
        return next(m for m in (name, name.rpartition(".")[0], None) if m in MODULES or not m)

    graph = {module: set(map(source, imports(module))) - {None, ""} for module in MODULES}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(MODULES)


def test_no_state_is_copied_and_patched():
    assert not [m for m, tree in MODULES.items() if "copy.copy(" in ast.unparse(tree)]


@pytest.mark.parametrize("layer", LAYERS)
def test_private_attributes_stay_in_their_module(layer):
    for module, tree in MODULES.items():
        if module.split(".")[0] != layer:
            continue
        uses = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
        own = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
        own |= {node.attr for node in uses if getattr(node.value, "id", None) == "self"}
        libraries = {"_replace", "_make", "_asdict", "_insert"}  # named tuples', and llvmlite's
        libraries |= {"_C", "_are_functorch_transforms_active"}  # PyTorch has no public test
        private = {node.attr for node in uses if re.match("_[a-z]", node.attr)}
        assert private <= own | libraries, module


def test_compiled_code_is_where_the_cache_looks():
    compiled = {m.split(".")[0] for m in MODULES for name in imports(m) if ".jit." in name}
    assert compiled <= {"_kernels", "_runtime"}
