"""The stand-in's errors."""

from ..generated import status
from .wire import encode


class Refusal(Exception):
    """A request that is answered with a `Status`, which names the object if it is about one."""

    def __init__(self, code: int, reason: str, name: str = "") -> None:
        self.code = code
        details = {"name": name} if name else {}
        self.body = encode(status(code, reason) | {"details": details})
