"""Turns speech corpora into datasets of neural codec tokens, and accounts for every sample."""
