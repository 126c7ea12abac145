"""Times `reorder --dsym` on a real dSYM, and on generated ones of two sizes.

python -m benchmarks.dsym
"""

import subprocess
import tempfile
from pathlib import Path

from corpus import build, wild

from .pages import random_order
from .speed import OURS, in_turn

FUNCTIONS_PER_UNIT = 500
FUNCTION = """
static inline int step_N(int x, int y) { for (int i = 0; i < y; i++) { int z = x * i; x ^= z + N; } return x; }
static __attribute__((used, noinline)) int function_N(int a, int b) {
    int c = step_N(a, b);
    return c > N ? step_N(c, a) : c + b;
}
"""


def generated(units: int, folder: Path) -> tuple[Path, Path]:
    """Every function is static, so one object can be linked many times."""
    code, binary, dwarf = folder / "unit.o", folder / f"program-{units}", folder / f"{units}.dwarf"
    source = "".join(FUNCTION.replace("N", str(number)) for number in range(FUNCTIONS_PER_UNIT))
    command = ["clang-19", "-target", "arm64-apple-macos12", "-O1", "-g", "-x", "c", "-c", "-", "-o", code]
    subprocess.run(command, input=source, text=True, check=True)
    copies = [folder / f"unit-{number}.o" for number in range(units)]
    for copy in copies:
        copy.write_bytes(code.read_bytes())
    flags = ["-dylib", "-arch", "arm64", "-platform_version", "macos", "12.0", "12.0"]
    subprocess.run([build.LINKERS["lld"], *flags, *copies, "-o", binary], check=True)
    subprocess.run(["dsymutil-19", "--flat", binary, "-o", dwarf], check=True)
    return binary, dwarf


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        pairs = {"expo-core-ios": (wild.fetch("expo-core-ios"), wild.fetch("expo-core-ios-dsym"))}
        pairs |= {f"{units} units": generated(units, folder) for units in (40, 400)}
        for name, (binary, dwarf) in pairs.items():
            (folder / "order").write_text(random_order(binary, "arm64", 10))
            alone = [*OURS, "reorder", binary, "--order", folder / "order", "-o", folder / "out"]
            costs = in_turn({"alone": alone, "both": [*alone, "--dsym", dwarf, "--dsym-output", folder / "new"]}, 3)
            size, (seconds, peak), binary_alone = dwarf.stat().st_size / 1e6, costs["both"], costs["alone"].seconds
            print(f"{name:<14} {size:6.1f} MB {seconds:6.1f} s ({binary_alone:.1f} s with no dSYM), peak {peak:.0f} MB")


if __name__ == "__main__":
    main()
