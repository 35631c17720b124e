"""The ledger, and the questions that it answers."""
