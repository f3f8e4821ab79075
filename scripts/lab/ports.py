"""Free ports on loopback."""

import random
import socket

from .errors import Failure

# Below the range that the system hands to outgoing connections, one of which could take a port before its server does.
_untried = list(range(20000, 32000))
random.shuffle(_untried)


def free_port() -> int:
    """A port that nothing listens on, and that this program has not been given before."""
    while _untried:
        port = _untried.pop()
        if is_free(port):
            return port
    raise Failure("no port is free")


def is_free(port: int) -> bool:
    """Whether a server could listen on this port of loopback."""
    with socket.socket() as probe:
        # As servers do, so that connections which were closed a moment ago do not count.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True
