"""What `inspect` says: the facts, the suggestions and the HTML page.

It may import `results`, `passes` and every layer below those.
"""
