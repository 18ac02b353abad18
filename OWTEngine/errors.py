"""The one error that users are meant to read."""


class InputError(Exception):
    """Bad input. The message is one line that names the cause and the remedy; commands exit with status 2."""
