"""Looking after a project: whether a release is whole, and what can go."""
