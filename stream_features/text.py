"""Other people's text, made safe to show."""


def printable(text: str) -> str:
    r"""With escapes for what would hide in a name, turn the text around it, or command a terminal.

    >>> print(printable("caf\xe9\x1b[2J\u202e"))
    café\x1b[2J\u202e
    """
    if text.isprintable():
        return text
    return "".join(mark if mark.isprintable() else ascii(mark)[1:-1] for mark in text)
