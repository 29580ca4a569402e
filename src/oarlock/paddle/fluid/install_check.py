"""The check that old tutorials begin with."""

from oarlock.paddle.utils import run_check

__all__ = ["run_check"]
