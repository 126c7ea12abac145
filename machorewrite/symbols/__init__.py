"""From names, addresses and fingerprints to functions.

It may import `arch` and every layer below.
"""
