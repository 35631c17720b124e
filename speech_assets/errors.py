"""The error that stops a run."""


class SpeechAssetsError(Exception):
    """A fault that the user can mend. Its message names the cause and the place, and needs no traceback."""
