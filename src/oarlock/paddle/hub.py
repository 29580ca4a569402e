"""Models from the functions in a repository's `hubconf.py`. Using one runs that repository's code."""

from __future__ import annotations

import builtins
import hashlib
import importlib.util
import os
import re
import runpy
import sys
from pathlib import Path
from typing import Any

from oarlock.paddle import serialization
from oarlock.paddle.device import device_guard
from oarlock.paddle.utils import download

HUB_DIR = os.path.expanduser("~/.cache/paddle/hub")
_ARCHIVES = {
    "github": ("https://github.com/{}/archive/{}.zip", "main"),
    "gitee": ("https://gitee.com/{}/repository/archive/{}.zip", "master"),
}


def _entries(repo_dir: Any, source: str, force_reload: bool) -> dict[str, Any]:
    if source in _ARCHIVES:
        (pattern, default), (repository, _, branch) = _ARCHIVES[source], repo_dir.partition(":")
        url = pattern.format(repository, branch or default)
        cache = Path(HUB_DIR, hashlib.sha256(url.encode()).hexdigest()[:16])
        repo_dir = download.get_path_from_url(url, cache, check_exist=not force_reload)
    elif source != "local":
        raise ValueError(f"hub: source must be 'github', 'gitee' or 'local', not {source!r}.")
    sys.path.insert(0, os.fspath(repo_dir))
    try:
        names = runpy.run_path(os.path.join(repo_dir, "hubconf.py"))
    finally:
        sys.path.remove(os.fspath(repo_dir))
    if missing := [name for name in names.get("dependencies", ()) if not importlib.util.find_spec(name)]:
        raise RuntimeError(f"hub: this repository needs {', '.join(missing)}.")
    return {name: value for name, value in names.items() if callable(value) and not name.startswith("_")}


def _entry(repo_dir: Any, model: str, source: str, force_reload: bool) -> Any:
    entries = _entries(repo_dir, source, force_reload)
    if model not in entries:
        raise RuntimeError(f"hub: {repo_dir} has no {model!r}. It has {', '.join(entries)}.")
    return entries[model]


def list(repo_dir: Any, source: str = "github", force_reload: bool = False) -> builtins.list[str]:
    """Return the names of the models in a folder, or in `owner/name[:branch]`."""
    return sorted(_entries(repo_dir, source, force_reload))


def help(repo_dir: Any, model: str, source: str = "github", force_reload: bool = False) -> str | None:
    """Return a model's description."""
    return _entry(repo_dir, model, source, force_reload).__doc__


def load(repo_dir: Any, model: str, source: str = "github", force_reload: bool = False, **kwargs: Any) -> Any:
    """Build a model, passing it `kwargs`."""
    return _entry(repo_dir, model, source, force_reload)(**kwargs)


def load_state_dict_from_url(
    url: str, model_dir: Any = None, check_hash: bool = False, file_name: str | None = None, map_location: Any = None
) -> Any:
    """Load a checkpoint, downloading it unless it is cached, onto a device or with "numpy" as arrays.

    With `check_hash`, the file is called `name-HASH.ext`, where HASH is the start of its SHA-256.
    """
    path = Path(model_dir or Path(HUB_DIR, "checkpoints"), file_name or url.rpartition("/")[2])
    promised = re.search(r"-([0-9a-f]+)\.", path.name)
    if check_hash and not promised:
        raise ValueError(f"load_state_dict_from_url: check_hash is set, but the name {path.name} holds no hash.")
    download.cached_file(url, path, None)
    if check_hash and promised and not (found := download.digest_of(path, hashlib.sha256())).startswith(promised[1]):
        raise RuntimeError(f"load_state_dict_from_url: {path} has the SHA-256 {found}. Delete it and try again.")
    as_arrays = map_location in ("np", "numpy")
    with device_guard(None if as_arrays else map_location):
        return serialization.load(str(path), return_numpy=as_arrays)
