"""The only module that talks to LLVM. It loads the library on first use, so importing Oarlock does not."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import os
import platform
import sys
import threading
from typing import Any

# A child forked in the middle of an LLVM call would hang on its own first one.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

_library_names = itertools.count()


@functools.cache
def _binding() -> Any:
    import llvmlite.binding as binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding


def version() -> str:
    with _lock:
        return ".".join(map(str, _binding().llvm_version_info))


def host() -> tuple[str, dict[str, bool]]:
    """Return this machine's target triple and CPU features."""
    with _lock:
        try:
            features = dict(_binding().get_host_cpu_features())
        except RuntimeError:
            features = {}
        return _binding().get_process_triple(), features


@functools.cache
def _machine(triple: str, cpu: str, features: str) -> Any:
    target = _binding().Target.from_triple(triple)
    return target.create_target_machine(cpu=cpu, features=features, opt=2, reloc="pic", codemodel="small")


def compile_module(text: str, triple: str, cpu: str, features: str, assembly: bool = False) -> Any:
    """Return the object code, or the assembly text, of a module of LLVM IR."""
    with _lock:
        binding, machine = _binding(), _machine(triple, cpu, features)
        context = binding.create_context()
        with binding.parse_assembly(text, context) as module:
            module.triple, module.data_layout = triple, str(machine.target_data)
            module.verify()
            _optimize(module, machine)
            return machine.emit_assembly(module) if assembly else machine.emit_object(module)


def _optimize(module: Any, machine: Any) -> None:
    """Tidy up. The kernels are vectorised and unrolled as written, so a full pipeline would only cost time."""
    binding = _binding()
    builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=2))
    manager = binding.create_new_module_pass_manager()
    manager.add_sroa_pass()
    manager.add_simplify_cfg_pass()
    manager.add_loop_rotate_pass()
    manager.add_new_gvn_pass()
    manager.add_simplify_cfg_pass()
    manager.run(module, builder)
    # llvmlite leaks a pass manager unless it is disposed of by hand.
    binding.ffi.lib.LLVMPY_DisposeNewModulePassManger(manager)
    manager.detach()


@functools.cache
def _linker() -> Any:
    with contextlib.suppress(OSError):
        ctypes.CDLL("libm.so.6", mode=ctypes.RTLD_GLOBAL)
    # The older linker aborts on ARM when sections lie over 4 GiB apart, and Windows has only the older one.
    far_apart = platform.machine().lower() in ("aarch64", "arm64") and sys.platform != "win32"
    return _immortal(_binding().create_lljit_compiler(use_jit_link=far_apart, suppress_errors=True))


def _immortal(holder: Any) -> Any:
    """Keep code mapped even through interpreter shutdown, when pool threads may still be inside it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder))
    return holder


def link(object_code: bytes, names: tuple[str, ...]) -> tuple[int, ...]:
    """Load object code for good, and return the addresses of the named functions."""
    with _lock:
        library = _binding().JITLibraryBuilder().add_object_img(object_code).add_current_process()
        for name in names:
            library.export_symbol(name)
        tracker = library.link(_linker(), f"library{next(_library_names)}")
        addresses = tuple(tracker[name] for name in names)
        _immortal(tracker)
        return addresses
