from pathlib import Path

from .assembler import assemble

for source in Path(__file__).parent.glob("*.s"):
    code = assemble(source.read_text(), "x86_64" in source.name)
    source.with_suffix(".hex").write_text("".join(f"{code[at : at + 32].hex()}\n" for at in range(0, len(code), 32)))
