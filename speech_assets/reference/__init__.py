"""The makers' own packages as a yardstick: for `audit`, the parity tests and the benchmarks.

`makers.py` runs in the reference environment, `client.py` calls it, and `agreement.py` judges the result.
"""
