"""The one exception that users are meant to read."""


class CellvigilError(Exception):
    """Something that the user can put right. The text is one line: the cause, then the remedy."""
