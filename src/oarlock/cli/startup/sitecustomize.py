"""Python imports this at start-up under `oarlock run`, which puts this folder first on PYTHONPATH.

Every child process inherits that variable, so this file must be harmless in any Python, however old.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _here]

if sys.version_info >= (3, 10):  # noqa: UP036
    import importlib.util

    # Another environment's interpreter keeps whatever `paddle` it has.
    if importlib.util.find_spec("oarlock") is not None:
        importlib.import_module("oarlock.cli.redirect").install()
        if os.environ.get("OARLOCK_PADDLE") in ("1.8", "2.4"):
            importlib.import_module("oarlock.cli.removed_names").restore_in_python()

# Hand over to the sitecustomize that this one hides. Where there is none, `site` expects the ImportError.
_self = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
