"""Measures machorewrite's analysis against the objects that a file was linked from.

`derive` works out the true references, and shares no code with machorewrite. `belief` asks machorewrite what it would
patch, `compare` sets one against the other, and `shuffle` checks real output. `trial` does all of it for one file.
"""
