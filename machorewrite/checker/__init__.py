"""The independent checker. It shares no decoding or analysis with the rewriter, so one mistake cannot hide in both.

Readers: container, binary, fixups, unwind, and functions with arm64 and x86_64.
One file: rules, tables, signature.
Two files: layout and matching propose an address map, and each compare_* module tests one kind of content against it.
"""
