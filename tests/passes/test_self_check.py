"""Each part of the rewriter is broken in turn. The self-check must notice, and nothing may be written."""

import subprocess
import sys
from dataclasses import replace

import pytest

import machorewrite
from harness import LAUNCH, LAUNCH_ORDER, patched
from machorewrite.arch import arm64
from machorewrite.image import writer
from machorewrite.macho import linkedit, signature, trie
from machorewrite.macho.fixups import pointers

PAGE_SIZE_AT = 39


def changed_directory(**changes):
    return lambda real, directory: real(replace(directory, **{k: f(directory) for k, f in changes.items()}))


def signature_over_strings(real, image, signing):
    real(image, signing)
    place = linkedit.locators(image.commands)[linkedit.Table.SIGNATURE]
    place.point_to(place.offset - 64, place.size)


def one_pointer_off(real, slots, fixups, *rest):
    value = fixups.value.copy()
    value[-1] += 4
    return real(slots, replace(fixups, value=value), *rest)


FAULTS = {
    "page hashes": (signature, "write_directory", changed_directory(page_hashes=lambda d: d.page_hashes[::-1]), "page"),
    "page size": (signature, "write_directory", lambda real, d: patched(real(d), PAGE_SIZE_AT, b"\x0d"), "hashes for"),
    "code limit": (signature, "write_directory", changed_directory(code_limit=lambda d: d.code_limit - 1), "cover"),
    "special slots": (signature, "write_directory", changed_directory(special=lambda d: {2: b"x" * 32}), "slot 2"),
    "signature's place": (writer, "_lay_out", signature_over_strings, "would overwrite"),
    "fixups": (pointers, "encode", one_pointer_off, "fixup at"),
    "instructions": (arm64, "patch", lambda real, image, found: real(image, found[1:]), "lost its target"),
    "exports": (trie.Trie, "with_offsets", lambda real, table, offsets: real(table, offsets + 4), "an export"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_caught(fault, monkeypatch, out):
    owner, name, broken, message = FAULTS[fault]
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: broken(real, *arguments))
    with pytest.raises(machorewrite.RewriteError, match=f"self-check failed: .*({message})"):
        machorewrite.apply(LAUNCH.path, to="chained", order=LAUNCH_ORDER, output=out)
    assert not out.exists()


def test_the_check_runs_in_a_thread_that_outlives_the_main_one(out):
    script = """if True:
        import sys, threading, machorewrite
        machorewrite.sign(sys.argv[1], dry_run=True)
        def late():
            threading.main_thread().join()
            machorewrite.sign(sys.argv[1], output=sys.argv[2])
        threading.Thread(target=late).start()
    """
    subprocess.run([sys.executable, "-c", script, LAUNCH.path, out], check=True)
    assert machorewrite.check_signature(out)["passed"]
