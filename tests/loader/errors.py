"""The ways in which a run can fail."""


class LoaderError(Exception):
    """The program did not run to its end. `stdout` and `stderr` hold what it printed first."""

    stdout = stderr = ""


class BadImage(LoaderError):
    """A file is malformed, or cannot be linked with the others."""


class Fault(LoaderError):
    """The program crashed or aborted."""


class UnknownImport(LoaderError):
    """The program used an import that no image and no shim provides."""


class Runaway(LoaderError):
    """The program ran for longer than the limit."""


class UnwindError(LoaderError):
    """A C++ exception reached no handler, or an unwind table is wrong."""
