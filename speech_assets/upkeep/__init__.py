"""Looking after a project: what a build will cost, whether a release is whole, and what can go."""
