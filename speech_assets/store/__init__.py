"""Where everything is kept: atomic files, stage outputs, the cache and releases."""
