"""Decides where each atom goes, and how much room that takes.

It may import `edit` and every layer below.
"""
