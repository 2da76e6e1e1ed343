"""Optimal control and model-based reinforcement learning, to read beside two papers."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

__path__ = [str(Path(__file__).parent)]  # so this file is the package: ocrl.ilqr is ilqr.py
if Path(sys.argv[0]).stem == "ocrl":  # a command, whose small matrices gain nothing from threads
    os.environ.setdefault("OMP_NUM_THREADS", "1")
if __name__ == "__main__":
    from ocrl import main as run_command  # by its name, or everything would be loaded twice

    sys.exit(run_command())

from ocrl.dynamics import load_model, rk4
from ocrl.extensions.collocation import collocation
from ocrl.extensions.identify import fit
from ocrl.extensions.logs import Recording, read_recording
from ocrl.extensions.mbrl import mbrl
from ocrl.extensions.policies import deep_oc, load_policy
from ocrl.ilqr import ilqr
from ocrl.support.controller import load_controller
from ocrl.support.task import Task

__all__ = [
    "Recording",
    "Task",
    "collocation",
    "deep_oc",
    "fit",
    "ilqr",
    "load_controller",
    "load_model",
    "load_policy",
    "main",
    "mbrl",
    "read_recording",
    "rk4",
]


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Returns 0 if the task was achieved, 1 if not, 2 for bad input."""
    from ocrl.commands import cli

    return cli.main(argv)
