import shutil
from collections import Counter
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")


def pytest_addoption(parser):
    parser.addoption("--sweeps", action="store_true", help="run every case of the tests that are marked `sweep`")


def pytest_collection_modifyitems(config, items):
    seen, left_out = Counter(), set()
    for item in items if not config.getoption("sweeps") else ():
        if mark := item.get_closest_marker("sweep"):
            if not mark.args or seen[item.function] % mark.args[0]:
                left_out.add(item)
            seen[item.function] += 1
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "dozen: the real binaries that CI runs; run with `make test-wild-dozen`")
    config.addinivalue_line("markers", "sweep(n): without --sweeps only every nth case runs, or with no n none")


@pytest.fixture
def out(tmp_path: Path) -> Path:
    """Where a test's rewritten file goes."""
    return tmp_path / "out"


@pytest.fixture(scope="session")
def built_products(tmp_path_factory):
    from harness.products import build_products  # Not before its asserts are registered.

    return build_products(tmp_path_factory.mktemp("products") / "Release")


@pytest.fixture
def products(built_products, tmp_path, monkeypatch):
    """Works in a folder with a fresh copy of an app, its framework and their dSYMs."""
    monkeypatch.chdir(shutil.copytree(built_products, tmp_path / "Release"))
