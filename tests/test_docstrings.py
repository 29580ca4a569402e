"""Editors and `help` have something to show for every public name."""

import inspect
import types

import public_api

METHODS = types.FunctionType | staticmethod | classmethod


def has_docstring(cls, name):
    """An overriding method may leave its docstring to the base class."""
    return any(getattr(getattr(owner, name, None), "__doc__", None) for owner in cls.__mro__)


def test_every_public_function_class_and_method_has_a_docstring():
    bare = set()
    for module in public_api.modules():
        for name, value in public_api.names(module).items():
            if inspect.isroutine(value) or inspect.isclass(value):
                bare.update([] if value.__doc__ else [f"{value.__module__}.{name}"])
            for member, method in public_api.members(value).items() if inspect.isclass(value) else ():
                if isinstance(method, METHODS) and not has_docstring(value, member):
                    owner = next(owner for owner in value.__mro__ if member in vars(owner))
                    bare.add(f"{owner.__module__}.{owner.__name__}.{member}")
    assert sorted(bare) == []
