"""Every rule that depends on the platform or the OS version, as a named question."""

import re
import struct
from typing import Literal, NamedTuple, Self

from ..macho.commands import LC, Command
from ..macho.fixups import pointers
from ..macho.fixups.pointers import PointerFormat
from ..support import RewriteError
from ..support.records import record
from .model import Image

MACOS, IOS, TVOS, WATCHOS, CATALYST, IOS_SIMULATOR, TVOS_SIMULATOR, WATCHOS_SIMULATOR = 1, 2, 3, 4, 6, 7, 8, 9
VISIONOS, VISIONOS_SIMULATOR = 11, 12
_NAMES = {MACOS: "macOS", IOS: "iOS", TVOS: "tvOS", WATCHOS: "watchOS", CATALYST: "Mac Catalyst", VISIONOS: "visionOS"}
_SIMULATED = {IOS_SIMULATOR: IOS, TVOS_SIMULATOR: TVOS, WATCHOS_SIMULATOR: WATCHOS, VISIONOS_SIMULATOR: VISIONOS}
_VERSION_MIN = {LC.VERSION_MIN_MACOSX: MACOS, LC.VERSION_MIN_IPHONEOS: IOS,
                LC.VERSION_MIN_TVOS: TVOS, LC.VERSION_MIN_WATCHOS: WATCHOS}  # fmt: skip

_MACOS_BEHIND_IOS, _FIRST_SHARED_NUMBER = 3, 26


class Version(NamedTuple):
    major: int
    minor: int = 0
    patch: int = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        if (version := cls.try_parse(text)) is None:
            raise RewriteError(f"{text!r} is not an OS version. Write it like 15.0.")
        return version

    @classmethod
    def try_parse(cls, text: str) -> Self | None:
        is_version = re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,2}){0,2}", text.strip())
        return cls(*map(int, text.split("."))) if is_version else None

    @classmethod
    def unpack(cls, packed: int) -> Self:
        return cls(packed >> 16, packed >> 8 & 0xFF, packed & 0xFF)

    @property
    def packed(self) -> int:
        return self.major << 16 | self.minor << 8 | self.patch

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}" + (f".{self.patch}" if self.patch else "")


MinimumOS = Version | Literal["keep"] | None


class Since(NamedTuple):
    """The first release of each system that has a feature."""

    macos: str
    ios: str
    tvos: str
    watchos: str
    visionos: str = "0"


CHAINS = Since("12", "13.4", "14", "7")
OFFSET_CHAINS = Since("12", "15", "15", "8")
PAGE_IN_LINKING = Since("13", "16", "16", "9")
DYLD_INFO = Since("10.6", "3.1", "9", "2")
INIT_OFFSETS = Since("10.15", "13", "13", "6")
EXPORTS_COMMAND = Since("10.15", "13", "13", "6")
RELATIVE_METHOD_LISTS = Since("11", "14", "14", "7")
THREAD_LOCALS = Since("10.7", "9", "9", "2")
BUILD_VERSION = Since("10.14", "12", "12", "5")
MAIN_COMMAND = Since("10.8", "6", "9", "2")
WEAK_LOOKUP_ORDINAL = Since("10.14", "12", "12", "5")
DYLD4 = Since("12", "15", "15", "8")
SYSTEM_SWIFT = Since("10.14.4", "12.2", "12.2", "5.2")
SHA256_ALONE = Since("10.11.4", "11", "11", "12")
DELAY_INIT = Since("15", "18", "18", "11", "2")
DYLD_LAZY_LOADING = Since("27", "27", "27", "27", "27")
READ_ONLY_CLASS_REFERENCES = Since("14.4", "17.4", "17.4", "10.4", "1.1")
# The Objective-C runtime writes to these sections. From these releases, dyld lifts a segment's protection meanwhile.
WRITTEN_BY_THE_RUNTIME = {
    "__objc_selrefs": Since("13", "16", "16", "9"),
    "__objc_classrefs": READ_ONLY_CLASS_REFERENCES,
    "__objc_superrefs": READ_ONLY_CLASS_REFERENCES,
    "__objc_protorefs": READ_ONLY_CLASS_REFERENCES,
}
# Runtime entry points that the compiler calls on its own when the minimum OS has them.
COMPILER_CALLS = {
    rb"_objc_alloc_init": SYSTEM_SWIFT,
    rb"_objc_opt_\w+": INIT_OFFSETS,
    rb"_objc_(retain|release)_x\d+|_objc_claimAutoreleasedReturnValue": PAGE_IN_LINKING,
}


@record
class Target:
    """One platform that an image declares. A library for both macOS and Mac Catalyst has two."""

    platform: int
    minimum: Version
    sdk: Version
    command: Command

    @property
    def is_simulator(self) -> bool:
        return self.platform in _SIMULATED

    @property
    def is_known(self) -> bool:
        return self.platform in _NAMES or self.is_simulator

    @property
    def name(self) -> str:
        if self.is_simulator:
            return f"{_NAMES[_SIMULATED[self.platform]]} Simulator"
        return _NAMES.get(self.platform, f"platform {self.platform}")

    @property
    def plist_key(self) -> str:
        return "LSMinimumSystemVersion" if self.platform in (MACOS, CATALYST) else "MinimumOSVersion"

    @property
    def plist_minimum(self) -> Version:
        """Mac Catalyst states its minimum as the macOS release that has it."""
        if self.platform == CATALYST and self.minimum.major < _FIRST_SHARED_NUMBER:
            return max(Version(self.minimum.major - _MACOS_BEHIND_IOS, self.minimum.minor), Version(10, 15))
        return self.minimum

    def first_with(self, feature: Since) -> Version:
        if feature is CHAINS and (self.is_simulator or self.platform == CATALYST):
            feature = OFFSET_CHAINS
        systems = {MACOS: feature.macos, IOS: feature.ios, CATALYST: feature.ios, TVOS: feature.tvos,
                   WATCHOS: feature.watchos, VISIONOS: feature.visionos}  # fmt: skip
        return Version.parse(systems.get(_SIMULATED.get(self.platform, self.platform), "0"))

    def has(self, feature: Since) -> bool:
        return self.minimum >= self.first_with(feature)

    def set_minimum(self, version: Version) -> None:
        command = self.command
        older = {platform: cmd for cmd, platform in _VERSION_MIN.items()}.get(self.platform)
        if command.cmd == LC.BUILD_VERSION and older and version < self.first_with(BUILD_VERSION):
            command.cmd, command.body = older, bytearray(struct.pack("<2I", 0, self.sdk.packed))
        command.set(4 if command.cmd == LC.BUILD_VERSION else 0, version.packed)


def targets(image: Image) -> list[Target]:
    found = []
    for command in image.find_commands(LC.BUILD_VERSION, *_VERSION_MIN):
        if command.cmd == LC.BUILD_VERSION:
            platform, position = command.get(0), 4
        else:
            platform, position = _VERSION_MIN[LC(command.cmd)], 0
            if image.is_x86_64:
                platform = next((simulator for simulator, real in _SIMULATED.items() if real == platform), platform)
        minimum, sdk = Version.unpack(command.get(position)), Version.unpack(command.get(position + 4))
        found.append(Target(platform, minimum, sdk, command))
    return found


def always_has(image: Image, feature: Since) -> bool:
    """Whether every system that the image says it runs on has the feature."""
    declared = targets(image)
    return bool(declared) and all(target.has(feature) for target in declared)


def is_system_library(install_name: bytes) -> bool:
    return install_name.startswith((b"/usr/lib/", b"/System/", b"/Library/Apple/"))


def can_delay_init(image: Image, install_name: bytes) -> bool:
    """Delay-init still maps and binds the library, which is nearly free only in the shared cache."""
    return install_name.startswith((b"/usr/lib/", b"/System/")) and always_has(image, DELAY_INIT)


def saves_launch_results(image: Image) -> bool:
    """Devices keep what dyld worked out. macOS and simulators work it out at every launch."""
    return any(target.platform not in (MACOS, CATALYST) and not target.is_simulator for target in targets(image))


def pointer_format(image: Image) -> PointerFormat:
    """The chain format that ld64 would choose."""
    if image.arch != "arm64e":
        return pointers.PTR_64_OFFSET if always_has(image, OFFSET_CHAINS) else pointers.PTR_64
    many_imports = len(image.fixups.imports) >= 0xFFFF
    is_macos = any(target.platform in (MACOS, CATALYST) for target in targets(image))
    return pointers.USERLAND24 if always_has(image, OFFSET_CHAINS) or is_macos or many_imports else pointers.ARM64E
