"""`_CodeSignature/CodeResources`: a hash of each file in a bundle, chosen by the heaviest rule that matches it.

The rules are codesign's defaults. `files` is the older list, in SHA-1. In `files2`, a macOS bundle names nested code by
the hash of its CodeDirectory, while a flat iOS bundle hashes it like any other file.
"""

import hashlib
import re
from collections.abc import Iterator
from functools import cache
from typing import Any, TypeAlias

from ..image.signing import directory_hashes
from ..inputs.plists import LARGEST_PLIST, parse_plist
from ..inputs.plists.xml_form import write_xml
from ..support import RewriteError, shown, some
from .contents import Bundle, Code
from .tree import Name, Tree, composed

Rules: TypeAlias = dict[str, Any]
_EXCLUDED = ("_CodeSignature", "CodeResources", "_MASReceipt")
_CDHASH = re.compile(r'cdhash H"([0-9a-f]+)"')
_NESTED_FOLDERS = "^(Frameworks|SharedFrameworks|PlugIns|Plug-ins|XPCServices|Helpers|MacOS|Library/(Automator|Spotlight|LoginItems))/"  # noqa: E501


def default_rules(is_flat: bool) -> tuple[Rules, Rules]:
    resources = "^" if is_flat else "^Resources/"
    localized = {
        resources + r".*\.lproj/": {"optional": True, "weight": 1000.0},
        resources + r".*\.lproj/locversion.plist$": {"omit": True, "weight": 1100.0},
        resources + r"Base\.lproj/": {"weight": 1010.0},
    }
    second: Rules = {
        "^.*": True,
        r".*\.dSYM($|/)": {"weight": 11.0},
        r"^(.*/)?\.DS_Store$": {"omit": True, "weight": 2000.0},
        r"^Info\.plist$": {"omit": True, "weight": 20.0},
        "^PkgInfo$": {"omit": True, "weight": 20.0},
        r"^embedded\.provisionprofile$": {"weight": 20.0},
        r"^version\.plist$": {"weight": 20.0},
    }
    if not is_flat:
        nested = {"nested": True, "weight": 10.0}
        second |= {resources: {"weight": 20.0}, "^[^/]+$": nested, _NESTED_FOLDERS: nested}
    return {"^.*" if is_flat else resources: True, "^version.plist$": True, **localized}, second | localized


def read_seal(tree: Tree, bundle: Bundle) -> dict[str, Any]:
    if not tree.is_file(bundle.seal):
        return {}
    return parse_plist(tree.read(bundle.seal, LARGEST_PLIST), shown(str(bundle.seal)))


def make_seal(tree: Tree, code: Code, bundle: Bundle, with_sha1: bool) -> bytes:
    """A seal that is still right keeps its bytes."""
    old = read_seal(tree, bundle)
    seal = seal_contents(tree, code, bundle, with_sha1, _old_entries(old))
    try:
        return tree.read(bundle.seal) if seal == old else write_xml(seal)
    except ValueError as error:
        raise RewriteError("a file's name has characters that a seal cannot hold. Rename it.") from error


def stray_file_warnings(tree: Tree, bundles: list[Bundle]) -> Iterator[str]:
    """Files that the Finder or an archiver left in these sealed bundles."""
    paths, roots = {bundle.path for bundle in bundles if bundle.is_version}, {bundle.root for bundle in bundles}
    doubles = [name for name in tree.modes if name.name.startswith("._") and roots.intersection(name.parents)]
    if doubles:
        yield (f"the seal covers AppleDouble files, and will break if unpacking folds them away: "
               f"{some([shown(str(name)) for name in sorted(doubles)])}. Delete them, and sign again.")  # fmt: skip
    for icon in sorted(path / "Icon\r" for path in paths):
        if tree.is_file(icon):
            yield f"codesign refuses a custom icon at the top of a framework: {shown(str(icon))}. Delete it."


def seal_faults(tree: Tree, code: Code, bundle: Bundle) -> list[str]:
    sealed = _old_entries(read_seal(tree, bundle))
    try:
        actual = seal_contents(tree, code, bundle, True, sealed)["files2"]
    except RewriteError as error:
        return [str(error)]
    sealed, actual = ({composed(name): entry for name, entry in side.items()} for side in (sealed, actual))
    faults = [f"{shown(name)} is not in the seal" for name in actual.keys() - sealed.keys()]
    for name, entry in sealed.items():
        if name not in actual:
            faults += [] if entry.get("optional") else [f"{shown(name)} is sealed but missing"]
        elif any(actual[name].get(key) != entry[key] for key in entry.keys() & {"hash", "hash2", "symlink", "cdhash"}):
            faults.append(f"{shown(name)} does not match the seal")
    return sorted(faults)


def seal_contents(tree: Tree, code: Code, bundle: Bundle, with_sha1: bool, old: dict[str, Any]) -> dict[str, Any]:
    rules, rules2 = default_rules(bundle.is_flat)
    nested = {inner.path: inner for inner in sorted(code.nested, key=lambda inner: _is_current(tree, inner))}
    files: dict[str, Any] = {}
    files2: dict[str, Any] = {}
    for name in _entries(tree, bundle, bundle.root, rules2):
        if name == code.binary:
            continue
        key = str(name.relative_to(bundle.root))
        first, second = _rule(rules, key), _rule(rules2, key)
        optional = {"optional": True} if second.get("optional") else {}
        if tree.is_link(name):
            files2 |= {} if second.get("omit") else {key: {"symlink": tree.link_target(name), **optional}}
        elif second.get("nested") and (entry := _nested_entry(tree, name, nested.get(name), old.get(key, {}))):
            files2[key] = entry
        elif tree.is_file(name):
            sha1, sha256 = _digests(tree, name)
            if not first.get("omit"):
                files[key] = {"hash": sha1, "optional": True} if first.get("optional") else sha1
            if not second.get("omit"):
                files2[key] = {"hash2": sha256, **({"hash": sha1} if with_sha1 else {}), **optional}
        else:
            raise RewriteError(f"{shown(str(name))} lies where macOS expects signed code, and is not. "
                               "Sign it with codesign, or move it to Resources.")  # fmt: skip
    return {"files": files, "files2": files2, "rules": rules, "rules2": rules2}


def _is_current(tree: Tree, code: Code) -> bool:
    """A framework is named by the signature of its current version."""
    link = code.path / "Versions" / "Current"
    return tree.is_link(link) and Name(tree.link_target(link)).name == code.signed_path.name


def _old_entries(seal: dict[str, Any]) -> dict[str, Any]:
    entries = seal.get("files2")
    entries = entries if isinstance(entries, dict) else {}
    return {name: entry if isinstance(entry, dict) else {"hash": entry} for name, entry in entries.items()}


def _entries(tree: Tree, bundle: Bundle, folder: Name, rules: Rules) -> Iterator[Name]:
    """Files, links, and the folders that count as nested code."""
    for name in tree.children(folder):
        if folder == bundle.root and name.name in _EXCLUDED:
            continue
        is_nested = "." in name.name and _rule(rules, str(name.relative_to(bundle.root))).get("nested")
        if tree.is_file(name) or tree.is_link(name) or is_nested:
            yield name
        else:
            yield from _entries(tree, bundle, name, rules)


def _rule(rules: Rules, key: str) -> dict[str, Any]:
    matches: list[dict[str, Any]] = [
        {} if rule is True else rule for pattern, rule in rules.items() if _compiled(pattern).search(key)
    ]
    return max(matches, key=lambda rule: rule.get("weight", 1), default={"omit": True})


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    """In the POSIX expressions that codesign uses, a line feed is like any other character."""
    return re.compile(pattern.replace("$", r"\Z"), re.DOTALL)


def _digests(tree: Tree, name: Name) -> tuple[bytes, bytes]:
    sha1, sha256 = hashlib.sha1(), hashlib.sha256()
    with tree.open(name) as file:
        while block := file.read(1 << 20):
            sha1.update(block)
            sha256.update(block)
    return sha1.digest(), sha256.digest()


def _nested_entry(tree: Tree, name: Name, code: Code | None, old: dict[str, Any]) -> dict[str, Any]:
    """Code that is still what the old seal named keeps its requirement, which may name a certificate."""
    binary = code.binary if code else name
    hashes = directory_hashes(memoryview(tree.read(binary))) if tree.is_file(binary) else []
    named = set(_CDHASH.findall(str(old.get("requirement"))))
    is_same = old.get("cdhash") in hashes and binary not in tree.edits and named <= {h.hex() for h in hashes}
    if is_same or ("cdhash" in old and not hashes):
        return old
    requirement = " or ".join(f'cdhash H"{cdhash.hex()}"' for cdhash in hashes)
    return {"cdhash": hashes[-1], "requirement": requirement} if hashes else {}
