"""The errors that are the user's to mend."""

import sys

from yolort.common.urls import redact_exception, redact_within


class YolortError(ValueError):
    """Bad input or a missing prerequisite. The message names the file, the cause and the remedy."""

    def __init__(self, message: str) -> None:
        safe = redact_within(message)  # a URL, given where a path belongs, may hold a password
        if safe != message:
            redact_exception(sys.exception())  # the exception being handled is about to be chained to this one
        super().__init__(safe)


class VerificationError(YolortError):
    """An engine disagrees with its model. `stage` is the first stage that differs."""

    def __init__(self, message: str, stage: str = "") -> None:
        super().__init__(message)
        self.stage = stage
