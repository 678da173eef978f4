"""The two ways a command fails. Each carries one message that says what to do next."""


class InputError(ValueError):
    """A file, setting or argument that cannot be used. The command line exits with 2."""


class RunError(RuntimeError):
    """Work that started and could not finish. The command line exits with 1."""
