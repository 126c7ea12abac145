"""Walks the stack for exceptions."""
