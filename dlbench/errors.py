"""The errors that are reported in one line, without a traceback."""


class InputError(ValueError):
    """The command, a file or the installation is wrong, and nothing was run."""


class OptionError(InputError):
    """One option is to blame. The command line, a suite and Python each name it their own way."""

    def __init__(self, option: str, cause: str) -> None:
        super().__init__(f"--{option.replace('_', '-')}: {cause}")
        self.option, self.cause = option, cause


class DiskFull(Exception):
    """A file that the run needs has no room. Neither the input nor a commit is to blame."""


class Unsupported(Exception):
    """The framework cannot do what the case asks."""


class Unavailable(Exception):
    """This machine lacks something that the case needs."""


class Timeout(Exception):
    """A process that the worker depends on stopped answering."""


class Crash(Exception):
    """A process that the worker depends on failed, or went away."""


class WrongResult(Exception):
    """A user's own check refused what the timed call returned."""
