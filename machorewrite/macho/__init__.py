"""Bytes to values and back: one module for each structure, and no policy.

It may import only `support`.
"""
