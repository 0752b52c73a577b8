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
