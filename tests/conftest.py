from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "dozen: the real binaries that CI runs; run with `make test-wild-dozen`")


@pytest.fixture
def out(tmp_path: Path) -> Path:
    """Where a test's rewritten file goes."""
    return tmp_path / "out"
