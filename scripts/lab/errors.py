"""The ways in which work in the lab fails."""


class Failure(Exception):
    """A step that could not be done, or whose result cannot be trusted."""


class ScriptFailure(Failure):
    """The failure of a script that has already said why on stderr."""


class NotYet(Exception):
    """What a polled condition saw in place of what it waits for."""
