"""`--codesign`, against a stand-in for the system's tool that records its arguments."""

import json
import os
from pathlib import Path

import pytest

from command_line import cli
from harness.bundles import put, snapshot, zipped
from harness.products import KIT, xcode_settings

STAND_IN = b'#!/bin/sh\necho "$@" >> "$0.log"\n[ "$3" != Expired ] || { echo "no identity found" >&2; exit 1; }\n'
FRAMEWORK = str(Path(KIT).parent)


@pytest.fixture
def calls(products, tmp_path_factory, monkeypatch):
    tool = put(tmp_path_factory.mktemp("tools") / "codesign", STAND_IN, 0o755)
    log = put(tool.with_suffix(".log"), b"")
    monkeypatch.setenv("PATH", f"{tool.parent}{os.pathsep}{os.environ['PATH']}")
    return lambda: [line.split() for line in log.read_text().splitlines()]


def signed(calls):
    return [(words[2], os.path.relpath(words[-1])) for words in calls()]


@pytest.mark.parametrize(
    ("target", "paths"),
    [
        ("App.app --image Kit", [FRAMEWORK, "App.app"]),
        ("App.app", ["App.app"]),
        ("App.app -o New.app", ["New.app"]),
        (KIT, [FRAMEWORK]),
        ("App.app/App -o New", ["New"]),
    ],
)
def test_what_was_rewritten_is_signed_inside_out(target, paths, calls):
    result = json.loads(cli(f"reorder {target} --order app.order --codesign Mine --json").stdout)
    assert signed(calls) == [("Mine", path) for path in paths]
    assert (result["codesigned"], result["codesign"]) == (paths, [])
    assert all(words[0] == "--force" and "entitlements" in words[3] for words in calls())


def test_nothing_is_signed_when_nothing_is_written(calls):
    cli("reorder App.app --order app.order --codesign Mine --dry-run")
    cli("reorder App.app --order app.order")
    cli("reorder App.app --order app.order --codesign Mine")
    assert calls() == []


@pytest.mark.parametrize("target", ["App.app --image Kit", KIT])
def test_a_failure_puts_every_file_back(target, calls):
    before = snapshot(Path())
    error = cli(f"reorder {target} --order app.order --dsym . --codesign Expired", status=1).stderr
    assert "no identity found" in error and snapshot(Path()) == before


@pytest.mark.parametrize(
    ("target", "paths"), [("--image Kit", [FRAMEWORK]), (FRAMEWORK, [FRAMEWORK]), (KIT, [FRAMEWORK]), ("", [])]
)
def test_in_xcode_only_embedded_code_gets_the_builds_identity(target, paths, calls, monkeypatch):
    settings = {"EXPANDED_CODE_SIGN_IDENTITY": "ABC123", "OTHER_CODE_SIGN_FLAGS": "--keychain build.keychain"}
    for name, value in (xcode_settings(Path.cwd()) | settings).items():
        monkeypatch.setenv(name, value)
    cli(f"reorder {target} --order app.order")
    assert signed(calls) == [("ABC123", path) for path in paths]
    assert all(words[3:6] == ["--keychain", "build.keychain", "--timestamp=none"] for words in calls())


def test_an_archive_is_refused(calls, tmp_path_factory):
    archive = zipped(Path(), tmp_path_factory.mktemp("export") / "App.ipa")
    assert "Unzip it" in cli(f"sign {archive} --codesign Mine", status=1).stderr
