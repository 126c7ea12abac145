"""Proofs of what a pass adds or redirects, so that the plain comparison need only judge the rest."""
