"""What `machorewrite-ld` does: run the real linker, then rewrite its output before the build's next step sees it.

It may import `api` and every layer below. Every link loads `arguments` and `process`, so those two import none of them.
"""
