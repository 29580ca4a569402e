"""What `oarlock explain` does inside the program that it runs: watch it, and write a page when it ends."""

import atexit
import os
import sys

from oarlock.cli.report import page
from oarlock.cli.report.witness import Witness
from oarlock.formats import atomic


def start(path: str) -> None:
    witness, process = Witness(), os.getpid()
    witness.start()

    @atexit.register
    def write() -> None:
        if os.getpid() != process:
            return
        witness.stop()
        atomic.write_files({path: [page.render(witness, " ".join(sys.argv)).encode(errors="backslashreplace")]})
        print(f"oarlock: wrote {path}", file=sys.stderr)
