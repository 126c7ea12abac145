import shutil
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "dozen: the real binaries that CI runs; run with `make test-wild-dozen`")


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
