"""What the API offers: each finds its inputs, does the work, and writes the outcome.

It may import anything but `api` and `cli`.
"""
