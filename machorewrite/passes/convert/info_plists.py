"""The Info.plists that state a minimum OS for a binary, and that a run on that binary alone does not edit."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ...image import policy
from ...image.model import Image
from ...image.policy import Version
from ...image.signing import embedded_info_plist
from ...inputs.plists import parse_plist, read_plist
from ...support import RewriteError, shown

_BUNDLES = (".app", ".appex", ".framework", ".bundle", ".xpc", ".systemextension", ".plugin")
_PLACES = ("Info.plist", "Contents/Info.plist", "Resources/Info.plist")


class InfoPlist(NamedTuple):
    name: str
    values: dict[str, Any]


def plists_around(path: Path) -> tuple[InfoPlist, ...]:
    """Of the bundle that it is the executable of, and of each around that, as far as the app."""
    path = path.resolve()
    found: list[InfoPlist] = []
    own = path.parent.parent if path.parent.name == "MacOS" else path.parent
    for folder in path.parents if path.suffix != ".app" else ():
        if folder.suffix in _BUNDLES:
            found += _plists_in(folder)
        elif folder == own and path.is_file():
            # A source tree's Info.plist may name the executable with a build setting.
            names = [(each, str(each.values.get("CFBundleExecutable", path.name))) for each in _plists_in(folder)]
            found += [each for each, name in names if name == path.name or "$" in name]
        if folder.suffix == ".app":
            break
    return tuple({each.name: each for each in found}.values())


def _plists_in(folder: Path) -> Iterator[InfoPlist]:
    for place in _PLACES:
        with suppress(RewriteError, OSError):  # It is not an input, so it must not stop the run.
            if (path := (folder / place).resolve()).is_file():
                yield InfoPlist(shown(str(path)), read_plist(path))


def warn_of_older_plists(image: Image, plists: tuple[InfoPlist, ...]) -> None:
    """Call it when the minimum has been raised. The system would install the bundle where it cannot launch."""
    target = policy.targets(image)[0]
    for embedded in embedded_info_plist(image).values():
        with suppress(RewriteError):
            if target.plist_key in (values := parse_plist(embedded.rstrip(b"\0"), "")):
                plists += (InfoPlist("the Info.plist in __TEXT,__info_plist", values),)
    for name, values in plists:
        stated = Version.try_parse(str(values.get(target.plist_key, "")))
        if not stated or stated < target.plist_minimum:
            says = f"gives {target.plist_key} as {stated}" if stated else f"gives no version for {target.plist_key}"
            image.warnings.append(f"it now needs {target.name} {target.minimum}, but {name} {says}. Raise the "
                                  "deployment target, or convert the whole bundle with --min-os.")  # fmt: skip
