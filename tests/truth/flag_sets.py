"""The ways in which the matrix is compiled and linked."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FlagSet:
    """Each field is a list of words. `arm64` and `x86_64` add to `compiler`; `ld64` and `lld` add to `linker`."""

    compiler: str
    linker: str = ""
    arm64: str = ""
    x86_64: str = ""
    ld64: str = ""
    lld: str = ""
    is_stripped: bool = False

    def for_compiler(self, arch: str) -> list[str]:
        return f"{self.compiler} {getattr(self, arch)}".split()

    def for_linker(self, linker: str) -> list[str]:
        return f"{self.linker} {getattr(self, linker)}".split()


def _trapping(checks: str) -> str:
    return f"-fsanitize={checks} -fsanitize-trap=all -fno-sanitize-ignorelist"


_CHAINED = "-fixup_chains"
_WHOLE_PROGRAM = "-O2 -flto -fvisibility=hidden"
_OUTLINER = "-mllvm -enable-machine-outliner"

FLAG_SETS = {
    "O0": FlagSet("-O0"),
    "O1": FlagSet("-O1"),
    "O2": FlagSet("-O2"),
    "O3": FlagSet("-O3", _CHAINED),
    "Os": FlagSet("-Os"),
    "Oz": FlagSet("-Oz", _CHAINED, arm64="-mno-outline"),
    "lto": FlagSet("-O2 -flto", "-dead_strip"),
    "thin-lto": FlagSet("-O2 -flto=thin", _CHAINED),
    "devirtualized": FlagSet(f"{_WHOLE_PROGRAM} -fwhole-program-vtables"),
    "outliner": FlagSet(f"-Oz {_OUTLINER}"),
    "hot-cold": FlagSet("-O2 -mllvm -hot-cold-split -mllvm -hotcoldsplit-threshold=0"),
    "merged-functions": FlagSet("-Os -Xclang -fmerge-functions", _CHAINED),
    "no-jump-tables": FlagSet("-O2 -fno-jump-tables -fno-optimize-sibling-calls"),
    "undefined": FlagSet(f"-O1 {_trapping('undefined')} -fno-sanitize=function,vptr"),
    "bounds": FlagSet(f"-O2 {_trapping('bounds,nullability,float-divide-by-zero')}", _CHAINED),
    "function": FlagSet(f"-O2 {_trapping('function')} -DPREFIX_BYTES=8"),
    "function-Os": FlagSet(f"-Os {_trapping('function')} -DPREFIX_BYTES=8", _CHAINED),
    "kcfi": FlagSet("-O2 -fsanitize=kcfi -DPREFIX_BYTES=4"),
    "cfi-icall": FlagSet(f"{_WHOLE_PROGRAM} {_trapping('cfi-icall')}"),
    "cfi-vcall": FlagSet(f"{_WHOLE_PROGRAM} {_trapping('cfi-vcall,cfi-nvcall,cfi-derived-cast')}", _CHAINED),
    "stack-protector": FlagSet("-O2 -fstack-protector-all"),
    "source-coverage": FlagSet("-O1 -fprofile-instr-generate -fcoverage-mapping"),
    "profile": FlagSet("-O2 -fprofile-generate", _CHAINED),
    "gcov": FlagSet("-O1 -fprofile-arcs"),
    "fuzzer-coverage": FlagSet("-O2 -fsanitize-coverage=inline-8bit-counters,pc-table"),
    "function-hooks": FlagSet("-O2 -finstrument-functions-after-inlining"),
    # Only the larger functions get sleds. Each that has one is listed by offset, and may have to stay.
    "xray": FlagSet("-O2 -fxray-instrument -fxray-instruction-threshold=50 -fxray-ignore-loops"),
    "patchable": FlagSet("-O2 -fpatchable-function-entry=5"),
    "patchable-prefix": FlagSet("-O2 -fpatchable-function-entry=6,4 -DPREFIX_BYTES=4"),
    "relative-vtables": FlagSet("-O2 -fexperimental-relative-c++-abi-vtables -fno-rtti", _CHAINED),
    "aligned": FlagSet("-O2 -falign-functions=64 -falign-loops=32"),
    "flagged-section": FlagSet('-O2 -DSECTION="__TEXT,__hot,regular,pure_instructions"'),
    "unflagged-section": FlagSet('-O2 -DSECTION="__TEXT,__hot"'),
    "no-unwind-tables": FlagSet("-O2 -fno-unwind-tables -fno-asynchronous-unwind-tables"),
    "no-frame-pointer": FlagSet("-O2 -fomit-frame-pointer", _CHAINED),
    "branch-protection": FlagSet("-O2", arm64="-mbranch-protection=bti", x86_64="-fcf-protection=full"),
    "speculation": FlagSet("-O2", arm64="-mharden-sls=retbr", x86_64="-mharden-sls=all"),
    "dead-strip": FlagSet("-Os -g", "-dead_strip"),
    "folded": FlagSet("-O2 -fvisibility-inlines-hidden", "-dead_strip", lld="--icf=all"),
    "no-hints": FlagSet("-O2", "-no_data_in_code_info", arm64="-mllvm -aarch64-enable-collect-loh=false"),
    # Offsets from the Mach header forbid a shift, so this one brings its own room.
    "header-padding": FlagSet("-O2", "-headerpad 0x8000", arm64="-DHEADER_OFFSETS"),
    "stripped": FlagSet("-Os", f"-dead_strip {_CHAINED}", is_stripped=True),
}

UNBUILDABLE = {("cfi-icall", "x86_64"): "clang 19 writes the jump table with @plt, which Mach-O does not have"}
"""By flag set and CPU. The report names these."""
