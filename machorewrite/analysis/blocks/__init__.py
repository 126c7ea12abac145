"""The blocks of arm64 functions: where they start, and whether a record of those that ran still fits a function."""

from .digests import digests, ranges_that_ran

__all__ = ["digests", "ranges_that_ran"]
