"""Holds back Ctrl-C and SIGTERM, so that a training loop can save before it stops."""

from __future__ import annotations

import math
import os
import signal
import threading
import time
from typing import Any, NoReturn

# How long a signal is held back from code that can be left. The rest of the promised second is for saving.
GRACE_SECONDS = 0.2


class Overdue(SystemExit):
    """Leaves code that has kept a signal waiting too long."""


class HeldSignals:
    """Between `hold` and `release`, a signal only sets `number`. A later one stops the program at once.

    If it is `impatient`, then after the grace it raises Overdue as soon as `can_leave` is true.
    """

    def __init__(self, impatient: bool) -> None:
        self.number: int | None = None
        self.can_leave = False
        self._is_impatient, self._is_reminded = impatient, False
        # When this process had the signal. Another rank may have set `number` before that.
        self._heard_at: float | None = None
        self._handlers: dict[int, Any] = {}
        self._reminding: tuple[threading.Event, threading.Thread] | None = None

    @property
    def may_raise(self) -> bool:
        return self._is_impatient and bool(self._handlers)

    def hold(self) -> None:
        self._process = os.getpid()
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._on_signal)

    def release(self) -> None:
        self.stop_reminding()
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    def stop_reminding(self) -> None:
        self.can_leave, reminding, self._reminding = False, self._reminding, None
        if reminding is not None:
            reminding[0].set()
            reminding[1].join()

    def obey(self) -> NoReturn:
        """Do what the signal would have done: run the program's own handler, then raise."""
        self.stop_reminding()
        number, self.number, self._heard_at = self.number or signal.SIGINT, None, None
        if callable(handler := self._handlers.get(number)) and handler is not signal.default_int_handler:
            handler(number, None)
        raise (KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)) from None

    def _on_signal(self, number: int, frame: Any) -> None:
        if os.getpid() != self._process:  # A forked worker inherits this handler, but reaches no safe point.
            signal.signal(number, self._handlers[number])
            signal.raise_signal(number)
        elif self._heard_at is None:
            # A handler can be interrupted by itself, and must not raise before its thread can be ended.
            now, self._heard_at, self.number = time.monotonic(), math.inf, number
            if self._is_impatient:
                ended = threading.Event()
                (thread := threading.Thread(target=self._remind, args=[number, ended], daemon=True)).start()
                self._reminding = ended, thread
            self._heard_at = now
        # A launcher such as `timeout` passes on a signal that the whole group has had, so one can arrive twice.
        elif time.monotonic() - self._heard_at >= GRACE_SECONDS:
            is_reminder, self._is_reminded = self._is_reminded, False
            if self.can_leave and self._is_impatient:
                raise Overdue(128 + number)
            if not is_reminder:
                self.obey()

    def _remind(self, number: int, ended: threading.Event) -> None:
        """Only a signal wakes the main thread from every kind of wait. It repeats, since Overdue may get caught."""
        main_thread = threading.main_thread().ident or 0
        while not ended.wait(GRACE_SECONDS):
            self._is_reminded = True
            signal.pthread_kill(main_thread, number)
