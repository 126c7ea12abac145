"""Property lists as people save them, and as Apple's parser reads them."""

import plistlib
from datetime import datetime
from pathlib import Path

import pytest

import machorewrite
from harness import LAUNCH, checked_signature
from harness.bundles import flat, put
from machorewrite import RewriteError
from machorewrite.inputs.plists import parse_plist
from machorewrite.inputs.plists.xml_form import write_xml

INFO = {"CFBundleExecutable": "App", "CFBundleIdentifier": "org.example.café"}
XML = plistlib.dumps(INFO).decode()
OLD_STYLE = '// App\n{ CFBundleExecutable = App; /* ours */ "CFBundleIdentifier" = "org.example.caf\\U00e9"; }\n'
SAVED = {
    "dashes in a comment": XML.replace("<dict>", "<dict><!-- run with --verbose <b> & --->").encode(),
    "a comment first": ("<!-- ours -->\n" + XML).encode(),
    "a mark and blank lines": ("\ufeff\n\n" + XML).encode(),
    "UTF-16 that says UTF-8": XML.encode("utf-16"),
    "big-endian UTF-16": ("\ufeff\n" + XML.replace("UTF-8", "UTF-16")).encode("utf-16-be"),
    "UTF-16 with no mark": XML.encode("utf-16-le"),
    "UTF-32": XML.encode("utf-32"),
    "UTF-8 that says UTF-16": XML.replace("UTF-8", "UTF-16").encode(),
    "Latin-1": XML.replace("UTF-8", "ISO-8859-1").encode("latin-1"),
    "Latin-1 in a comment": XML.encode().replace(b"<dict>", b"<dict><!-- \xa9 -->"),
    "CRLF": XML.replace("\n", "\r\n").encode(),
    "text after the end": XML.encode() + b"EOF\n\0",
    "only a dict": XML[XML.index("<dict>") : XML.index("</plist>")].encode(),
    "CDATA and escapes": XML.replace(">App<", "><![CDATA[A]]>&#112;&#x70;<").encode(),
    "old style": OLD_STYLE.encode(),
    "old style with no braces": OLD_STYLE.replace("{", "").replace("}", "").encode("utf-16"),
}
EVERY_TYPE = {"a": [1, -2, 1.5, True, False, b"\0\xff", datetime(2020, 1, 2, 3, 4, 5), {}, [], "", b""], "<&>": " \n"}


@pytest.mark.parametrize("form", SAVED)
def test_info_plist_is_read_and_left_as_saved(form: str, tmp_path: Path) -> None:
    info = put(flat(tmp_path / "App.app") / "Info.plist", SAVED[form])
    machorewrite.sign(info.parent)
    assert checked_signature(info.with_name("App").read_bytes()).directories[0].identifier == "org.example.café"
    assert info.read_bytes() == SAVED[form] and machorewrite.check_signature(info.parent)["passed"]


def test_entitlements_are_stored_as_well_formed_xml(out: Path) -> None:
    machorewrite.sign(LAUNCH.path, entitlements=put(out.with_name("e"), SAVED["dashes in a comment"]), output=out)
    assert plistlib.loads(checked_signature(out.read_bytes()).blobs[5]) == INFO


def test_every_type_is_read_and_written_as_plistlib_does() -> None:
    assert parse_plist(plistlib.dumps(EVERY_TYPE), "") == EVERY_TYPE
    assert write_xml(EVERY_TYPE) == plistlib.dumps(EVERY_TYPE)
    assert parse_plist(b"{ a = (1, <00 ff>, {}, 'x\\n',); }", "") == {"a": ["1", b"\0\xff", {}, "x\n"]}


def test_control_characters_survive() -> None:
    odd = {"Icon\r": ["\1", "&#13;", "&#38;&amp;", "\r\n"]}
    assert parse_plist(write_xml(odd), "") == odd
    assert parse_plist(b"<dict><key>Icon\r</key><true/></dict>", "") == {"Icon\r": True}


@pytest.mark.parametrize(
    "data",
    [b"", b"<dict><key>a</key></dict>", b"<dict><key>a</key><string>R&D</string></dict>", b"<dict><!-- open",
     b"<dict><key>\xa9</key><true/></dict>", b"<dict><key>a</key><yes/></dict>", b"<dict><key>a</string></dict>",
     b"<plist></plist>", b"<array>" * 5000, b'{"a": 1}', b"{ a = (b", b'{ a = "b; }', b"bplist00"],
    ids=lambda data: repr(data[:40]),
)  # fmt: skip
def test_damage_is_refused(data: bytes) -> None:
    with pytest.raises(RewriteError, match=r"Info\.plist is not a valid property list .* plutil"):
        parse_plist(data, "Info.plist")
