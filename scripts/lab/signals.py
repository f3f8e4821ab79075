"""Turns the signals that end a program into an exception, so that its clean-up runs."""

from __future__ import annotations

import signal
from types import FrameType

ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupted(BaseException):
    """The arrival of one of those signals."""

    def __init__(self, number: int) -> None:
        self.number = number


def raise_on_arrival() -> None:
    for number in ENDING:
        # Whoever started us may have chosen to ignore one, as nohup does.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)


def ignore() -> None:
    for number in ENDING:
        signal.signal(number, signal.SIG_IGN)


def _interrupt(number: int, _frame: FrameType | None) -> None:
    # A second Ctrl-C must not cut the clean-up short.
    ignore()
    raise Interrupted(number)
