"""What Gatewright raises and warns."""


class GatewrightError(Exception):
    """A problem that the user can put right. The message is one line: the cause, then the remedy."""


class InputError(GatewrightError, ValueError):
    """An argument, a setting or a file cannot be used as it is."""


class CompileError(GatewrightError, RuntimeError):
    """The compiler cannot take a cell."""


class EagerWarning(UserWarning):
    """A cell runs as a Python loop because the compiler cannot take it."""
