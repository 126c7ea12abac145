"""The comment that says which parts of a function ran (format 1): `bl1:` and then, in base64 without padding,

8 bytes    the digest of the function's instructions, from `analysis/blocks/digests.py`
ULEB128s   for each range, the words that are skipped before it and the words that it has
2 bytes    the low half of the CRC-32 of the above, little-endian
"""

import binascii
import re
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import NamedTuple

FORMAT, DIGEST_SIZE = 1, 8
COMMENT = re.compile(r"(?:^|\s)bl(\d{1,6}):([^\s#]*)")
_WORD, _CHECK_SIZE = 4, 2
_NUMBER = re.compile(rb"[\x80-\xff]{0,3}[\0-\x7f]")

Ranges = tuple[tuple[int, int], ...]
"""Starts and ends in bytes from a function's entry. They are word-aligned, ascend, and do not touch."""


class Blocks(NamedTuple):
    digest: bytes
    ranges: Ranges


def united(ranges: Iterable[tuple[int, int]]) -> Ranges:
    result: list[tuple[int, int]] = []
    for start, end in sorted(ranges):
        if result and start <= result[-1][1]:
            result[-1] = result[-1][0], max(result[-1][1], end)
        elif start < end:
            result.append((start, end))
    return tuple(result)


def comment_text(blocks: Blocks) -> bytes:
    content = bytearray(blocks.digest)
    for before, after in pairwise([0, *(edge for pair in united(blocks.ranges) for edge in pair)]):
        words = (after - before) // _WORD
        while words > 0x7F:
            content.append(words & 0x7F | 0x80)
            words >>= 7
        content.append(words)
    return b"bl%d:%s" % (FORMAT, b64encode(content + _check(bytes(content))).rstrip(b"="))


def parse_comment(text: str) -> Blocks | None:
    """What follows `bl1:`, or None if it is damaged."""
    try:
        data = b64decode(text + "=" * (-len(text) % 4), validate=True)
    except (binascii.Error, ValueError):
        return None
    content, lengths = data[:-_CHECK_SIZE], data[DIGEST_SIZE:-_CHECK_SIZE]
    numbers = _NUMBER.findall(lengths)
    if data[-_CHECK_SIZE:] != _check(content) or not numbers or len(numbers) % 2 or b"".join(numbers) != lengths:
        return None
    edges = list(accumulate(_WORD * sum((byte & 0x7F) << 7 * n for n, byte in enumerate(each)) for each in numbers))
    return Blocks(content[:DIGEST_SIZE], ranges) if (ranges := united(zip(edges[::2], edges[1::2]))) else None


def _check(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4, "little")[:_CHECK_SIZE]
