"""Fuzzing with atheris. docs/limits.md says how to run it."""
