"""The error for input that cannot be used."""


class InputError(ValueError):
    """A file, table or argument cannot be used. The message names the bad value and the fix."""
