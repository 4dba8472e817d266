"""What ortrain raises and warns of, in the command line's own words."""

from ._wording import reworded


class Error(Exception):
    """One that is of no subclass is a fault in ortrain itself."""


class OverLimit(Error):
    """Over a memory budget, out of memory or disk, or a run that diverged."""


class BadInput(Error, ValueError):
    """A bad option, model or example."""


class Unsupported(Error):
    """An operator or a provider that ortrain does not have."""


class OrtrainWarning(UserWarning):
    pass


def error_for(exit_code: int, message: bytes) -> Error:
    kinds: dict[int, type[Error]] = {1: OverLimit, 2: BadInput, 3: Unsupported}
    return kinds.get(exit_code, Error)(reworded(message))
