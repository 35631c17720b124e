"""Dagster's entry point: the graph of the project in the working directory."""

from speech_assets.orchestration.graph import definitions
from speech_assets.project import Project

defs = definitions(Project())
