"""From names and addresses to functions.

It may import `arch` and every layer below.
"""
