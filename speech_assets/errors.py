"""The error that stops a run."""


class SpeechAssetsError(Exception):
    """A fault that the user can mend. Its message names the cause and the place, and needs no traceback."""


EXPLAINED = (SpeechAssetsError, OSError, MemoryError)
"""The errors that `explain` has a sentence for. Any other is a bug, and keeps its traceback."""


def explain(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "The machine ran out of memory. Finished work is kept: build again with fewer `workers`."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}{f': {error.filename}' if error.filename else ''}. Finished work is kept."
    return str(error)
