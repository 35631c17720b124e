"""Pushes a release to where others can fetch it."""
