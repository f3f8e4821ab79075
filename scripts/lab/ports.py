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
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port
    raise Failure("no port is free")
