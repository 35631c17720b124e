"""A release as a page to read and hear, and the plots that the Dagster UI shares with it."""
