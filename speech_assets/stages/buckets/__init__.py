"""The layout that routes samples to emotion and attribute buckets, from audio or from tars of latents."""
