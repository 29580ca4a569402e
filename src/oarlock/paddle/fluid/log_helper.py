"""The logger that old libraries borrow."""

from __future__ import annotations

import logging


def get_logger(name: str, level: int | str, fmt: str | None = None) -> logging.Logger:
    """Return a logger that writes to standard error by itself, and not through its parents."""
    logger, handler = logging.getLogger(name), logging.StreamHandler()
    handler.setFormatter(logging.Formatter(fmt))
    logger.setLevel(level)
    logger.handlers, logger.propagate = [handler], False
    return logger
