"""Messages and progress bars. Both go to standard error."""

import logging
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

log = logging.getLogger("yolort")

# Control characters, line separators, the marks that reorder a line, and the bytes of a file name that is not UTF-8.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, *, keep_newlines: bool = False) -> str:
    """`text` with visible escapes, such as \\x1b, for whatever a terminal would obey or could not encode."""
    if keep_newlines:
        return "\n".join(map(printable, text.split("\n")))
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def progress() -> "Progress":
    """A progress display that draws only on a terminal. Task descriptions are shown as plain text."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    return Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal)
