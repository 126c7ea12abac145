"""What users write: order files, link maps, task files, the config, and the form of an option.

It may import only `support`.
"""
