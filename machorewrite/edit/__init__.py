"""Changes an image: applies an address map, makes room, and adds code, data and libraries.

It may import `analysis` and every layer below.
"""
