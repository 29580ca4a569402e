"""Adds the editors' stubs to each wheel."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class StubsHook(BuildHookInterface):
    def initialize(self, version, build_data):
        self._folder = tempfile.TemporaryDirectory()
        if version == "editable":  # Its files stay in the tree, where stubs would hide the source from mypy.
            return
        plain = {name: value for name, value in os.environ.items() if not name.startswith(("OARLOCK_", "FLAGS_"))}
        command = [sys.executable, "-B", Path(__file__).with_name("editor_stubs.py"), self._folder.name]
        if subprocess.run(command, env=plain, check=False).returncode:
            self.app.display_warning("Oarlock is built without its stubs, so editors will complete little of it.")
        else:
            build_data["force_include"][os.path.join(self._folder.name, "oarlock")] = "oarlock"

    def finalize(self, version, build_data, artifact_path):
        self._folder.cleanup()
