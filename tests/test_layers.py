"""Imports point down, only the command line prints, and the judges share no code with what they judge."""

import ast
import subprocess
import sys
from collections.abc import Iterator
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

from harness import LAUNCH, LAUNCH_ORDER

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = ROOT / "machorewrite"
# Highest first. A module may import from its own layer and from any later one.
LAYERS = [
    *("__main__", "cli", "linker", "__init__", "api", "operations", "report", "profile", "checker", "dsym", "bundle"),
    *("results", "passes", "symbols", "layout", "edit", "analysis", "runtime", "metadata", "arch", "code", "image"),
    *("macho", "inputs", "support"),
]
# These may import less than all that lies below them.
ONLY = {"checker": {"results", "support"}, "macho": {"support"}}
MOST_IN_THE_ROOT, MOST_IN_A_FOLDER = 6, 15


def layer_of(module: str) -> str:
    name = module.split(".")[1]
    return name if (PACKAGE / name).is_dir() or (PACKAGE / f"{name}.py").exists() else "__init__"


def imports_of(path: Path) -> Iterator[str]:
    package = ".".join(path.relative_to(ROOT).parent.parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def modules() -> list[tuple[str, Path]]:
    return [(path.relative_to(PACKAGE).parts[0].removesuffix(".py"), path) for path in sorted(PACKAGE.rglob("*.py"))]


def test_imports_point_down() -> None:
    assert {layer for layer, _ in modules()} <= set(LAYERS), "give the new module a place in LAYERS"
    upward = [
        f"{path.relative_to(ROOT)} imports {name}"
        for layer, path in modules()
        for name in imports_of(path)
        if name.startswith("machorewrite.")
        and layer_of(name) not in {layer, *ONLY.get(layer, LAYERS[LAYERS.index(layer) :])}
    ]
    assert upward == []


def test_no_modules_import_each_other_in_a_circle() -> None:
    """Late imports, and those for types alone, count too."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path for _, path in modules()
    }
    graph = {
        module: {name if name in paths else name.rpartition(".")[0] for name in imports_of(path)} & paths.keys()
        for module, path in paths.items()
    }
    assert graph["machorewrite.api"]
    TopologicalSorter(graph).prepare()


def test_folders_are_small_and_say_what_they_hold() -> None:
    assert len(list(PACKAGE.glob("*.py"))) <= MOST_IN_THE_ROOT
    for folder in {path.parent for _, path in modules()}:
        assert len(list(folder.glob("*.py"))) <= MOST_IN_A_FOLDER, folder
        text = ast.get_docstring(ast.parse((folder / "__init__.py").read_text()))
        assert text and (folder.parent != PACKAGE or "import" in text), folder


def test_tests_mirror_the_layers() -> None:
    folders = {path.relative_to(ROOT / "tests").parts[0] for path in (ROOT / "tests").glob("*/test_*.py")}
    assert folders - {"docs", "wild"} <= set(LAYERS)
    assert {path.name for path in (ROOT / "tests").glob("test_*.py")} == {"test_layers.py", "test_loader.py"}


def test_only_the_command_line_prints() -> None:
    def prints(path: Path) -> bool:
        names = {node.id for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Name)}
        return "print" in names or any(name.split(".")[0] == "click" for name in imports_of(path))

    assert {layer for layer, path in modules() if prints(path)} == {"cli"}


@pytest.mark.parametrize("judge", ["loader", "harness"])
def test_judges_do_not_import_the_package(judge: str) -> None:
    imported = {name.split(".")[0] for path in (ROOT / "tests" / judge).rglob("*.py") for name in imports_of(path)}
    assert "struct" in imported
    assert "machorewrite" not in imported


@pytest.mark.parametrize(
    ("line", "needed", "spared"),
    [
        ("--help", "click", ["numpy"]),
        ("reorder --help", "click", ["numpy"]),
        ("sign {binary} --dry-run", "numpy", ["machorewrite.symbols.names", "machorewrite.analysis.survey"]),
        (
            "reorder {binary} --order {order} --dry-run",
            "machorewrite.analysis.survey",
            ["machorewrite.passes.inject.tasks", "machorewrite.dsym"],
        ),
    ],
)
def test_a_command_loads_only_what_it_needs(line: str, needed: str, spared: list[str]) -> None:
    words = [word.format(binary=LAUNCH.path, order=LAUNCH_ORDER) for word in line.split()]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "machorewrite", *words], capture_output=True, text=True, check=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert needed in loaded
    assert not {*spared, "machorewrite.checker", "capstone", "lief", "rich"} & loaded
