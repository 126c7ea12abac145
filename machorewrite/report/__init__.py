"""What `inspect` says: the facts, the suggestions, the budget, what changed, and their Markdown and HTML.

It may import `results`, `passes` and every layer below those.
"""
