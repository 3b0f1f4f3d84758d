"""The error that users are meant to read."""


class UserError(Exception):
    """Something the user can put right. The message is one line that names the cause."""


class StateError(UserError):
    """Stored state that cannot be used as it is."""
