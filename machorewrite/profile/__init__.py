"""From traces and estimates to an order.

It may import `results`, `passes` and every layer below those.
"""
