"""Our additions to the papers. Each wraps a function of the root, or is handed to one."""

from collections.abc import Callable

Say = Callable[[str], None]  # gets lines of progress
