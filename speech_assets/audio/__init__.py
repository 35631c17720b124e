"""Decoding, resampling, trimming and synthesizing speech."""
