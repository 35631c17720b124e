"""Runs a script in another Python environment through Dagster Pipes."""

import os
import subprocess
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg

from speech_assets.errors import SpeechAssetsError


def run_script(command: Sequence[str], extras: Mapping[str, Any], env: Mapping[str, str]) -> list[Any]:
    """Hands `extras` to the script and returns the custom messages that it reports.

    The script's output is kept from ours, which may be JSON. Its last line explains a failure.
    """

    @dg.op
    def script(context: dg.OpExecutionContext) -> tuple[subprocess.CompletedProcess, list]:
        with dg.open_pipes_session(
            context, dg.PipesTempFileContextInjector(), dg.PipesTempFileMessageReader(), extras=dict(extras)
        ) as session:
            process = subprocess.run(
                command,
                env={**os.environ, **env, **session.get_bootstrap_env_vars()},
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                check=False,
            )
        return process, list(session.get_custom_messages())

    @dg.job
    def pipes() -> None:
        script()

    quiet = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):  # Pipes warns of its own calls
        result = pipes.execute_in_process(run_config=quiet)
    process, messages = result.output_for_node("script")
    if process.returncode:
        last_line = process.stderr.strip().rpartition("\n")[2].strip()
        error = SpeechAssetsError(f"{command[0]} ended with status {process.returncode}: {last_line}")
        error.add_note(process.stderr)
        raise error
    return messages
