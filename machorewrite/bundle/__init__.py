"""Apps, frameworks and archives: their images, and their seals.

It may import `passes` and every layer below.
"""
