"""Running code in a forked process."""

import multiprocessing
import warnings

from yolort import YolortError


def in_a_fork(work):
    """What `work` returns in a fork of this process, or the message of its YolortError. A hang fails the test."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def child():
        try:
            theirs.send(work())
        except YolortError as error:
            theirs.send(str(error))

    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # forking with threads is the point
        (process := context.Process(target=child)).start()
    theirs.close()
    try:
        assert ours.poll(60), "the fork hangs"
        return ours.recv()
    finally:
        process.kill()
        process.join()


def without_modules(*modules):
    """The first line of a program for which these modules are not installed."""
    return f"import sys; sys.modules.update(dict.fromkeys({modules!r}))\n"
