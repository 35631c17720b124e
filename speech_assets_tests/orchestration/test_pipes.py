import sys

import pytest

from speech_assets.errors import SpeechAssetsError
from speech_assets.orchestration.pipes import run_script

SCRIPT = """
import os
from dagster_pipes import open_dagster_pipes

with open_dagster_pipes() as pipes:
    print("chatter")
    pipes.report_custom_message([os.environ["GREETING"], 12 // pipes.extras["divisor"]])
"""


def run(divisor):
    return run_script([sys.executable, "-c", SCRIPT], {"divisor": divisor}, {"GREETING": "hello"})


def test_a_script_answers_by_message_and_prints_nothing_of_ours(capfd):
    assert run(4) == [["hello", 3]]
    assert capfd.readouterr() == ("", "")


def test_a_failure_gives_the_scripts_last_line(capfd):
    with pytest.raises(SpeechAssetsError, match="status 1: ZeroDivisionError"):
        run(0)
    assert capfd.readouterr() == ("", "")
