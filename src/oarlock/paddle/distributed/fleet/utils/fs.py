"""The local file system, behind the interface that Paddle shares with HDFS."""

from __future__ import annotations

import os
import shutil
from pathlib import Path


class LocalFS:
    """Files on this machine."""

    is_file, is_dir, is_exist = map(staticmethod, (os.path.isfile, os.path.isdir, os.path.exists))

    def need_upload_download(self) -> bool:
        """Return False: these files can be used where they lie."""
        return False

    def ls_dir(self, fs_path: str) -> tuple[list[str], list[str]]:
        """Return the names of the folders in a folder, and of the files."""
        _, folders, files = next(os.walk(fs_path), ("", [], []))
        return folders, files

    def list_dirs(self, fs_path: str) -> list[str]:
        """Return the names of the folders in a folder."""
        return self.ls_dir(fs_path)[0]

    def mkdirs(self, fs_path: str) -> None:
        """Make a folder and its parents, unless they are there."""
        os.makedirs(fs_path, exist_ok=True)

    def touch(self, fs_path: str, exist_ok: bool = True) -> None:
        """Make an empty file, or update the time of one that is there."""
        Path(fs_path).touch(exist_ok=exist_ok)

    def delete(self, fs_path: str) -> None:
        """Remove a file or a whole folder, if it is there."""
        if os.path.isdir(fs_path) and not os.path.islink(fs_path):
            shutil.rmtree(fs_path)
        else:
            Path(fs_path).unlink(missing_ok=True)

    def rename(self, fs_src_path: str, fs_dst_path: str) -> None:
        """Give a file or a folder another path."""
        os.rename(fs_src_path, fs_dst_path)

    def mv(self, src_path: str, dst_path: str, overwrite: bool = False, test_exists: bool = False) -> None:
        """Move a file or a folder. What is at `dst_path` is replaced only with `overwrite`."""
        if os.path.exists(dst_path) and not os.path.samefile(src_path, dst_path):
            if not overwrite:
                raise FileExistsError(f"{dst_path} exists. Pass overwrite=True to replace it.")
            self.delete(dst_path)
        os.rename(src_path, dst_path)
