"""Understands the code: gathers evidence, and applies one named rule for each pin and each piece of glue.

It may import `metadata` and every layer below.
"""
