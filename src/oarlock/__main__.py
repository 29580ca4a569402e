"""`python -m oarlock` is the `oarlock` command."""

import sys

from oarlock.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
