"""What `timeline` says: a ranking, trace events and a waterfall."""
