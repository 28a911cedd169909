"""The errors that are reported in one line, without a traceback."""


class InputError(ValueError):
    """The command, a file or the installation is wrong, and nothing was run."""


class Unsupported(Exception):
    """The framework cannot do what the case asks."""


class Unavailable(Exception):
    """This machine lacks something that the case needs."""


class Timeout(Exception):
    """A process that the worker depends on stopped answering."""


class Crash(Exception):
    """A process that the worker depends on failed, or went away."""
