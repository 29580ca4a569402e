"""A decorator that clients borrow."""

from contextlib import contextmanager

signature_safe_contextmanager = contextmanager
