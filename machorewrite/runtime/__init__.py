"""The code that is put into a binary. Each `.s` file ships with its bytes in a `.hex` file, so users need no assembler.

After editing one, run `python -m machorewrite.runtime`. It may import `arch` and every layer below.
"""

from importlib.resources import files


def resource(name: str) -> str:
    return files(__name__).joinpath(name).read_text()


def assembled(name: str, is_x86_64: bool) -> bytearray:
    return bytearray.fromhex(resource(f"{name}-{'x86_64' if is_x86_64 else 'arm64'}.hex"))
