"""Machinery that is in neither paper: the task, derivatives, least squares, checks, storage."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Function = Callable[..., Any]
Say = Callable[[str], None]  # gets lines of progress
