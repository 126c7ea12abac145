"""Copies of code. Each is proved against its old body, which the plain comparison holds to the original."""
