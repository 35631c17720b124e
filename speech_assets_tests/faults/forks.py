"""Runs functions in processes of their own, forked from one that has done the slow imports."""

import contextlib
import multiprocessing
import os

from speech_assets_tests.servers import end_session

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    ["speech_assets.orchestration.driver", "speech_assets_tests.projects", "great_expectations", "pytest"]
)


@contextlib.contextmanager
def forked(function, *arguments):
    """The process, which leads a session of its own. Nothing of that is left afterwards."""
    process = CONTEXT.Process(target=_lead, args=(function, *arguments))
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()
        end_session(process.pid)


def _lead(function, *arguments):
    os.setsid()
    function(*arguments)
