"""Users' text, made safe to show on one line of a terminal or a picture."""


def printable(text: str) -> str:
    """Replace control characters with their escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char == "\u3000" else ascii(char)[1:-1] for char in text)
