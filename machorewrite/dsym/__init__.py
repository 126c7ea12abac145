"""Makes debug information follow the code.

It may import `bundle` and every layer below.
"""
