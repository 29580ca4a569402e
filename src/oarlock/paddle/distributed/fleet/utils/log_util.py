"""The logger that libraries built on fleet write to."""

import logging

logger = logging.getLogger("oarlock.fleet")
set_log_level = logger.setLevel
