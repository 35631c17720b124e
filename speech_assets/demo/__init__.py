"""The demo: small synthetic corpora in the real layouts."""
