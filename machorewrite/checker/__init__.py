"""The independent checker behind `verify`. It shares no decoding with the rewriter, so no mistake can hide in both.

It may import only `results` and `support`.
"""
