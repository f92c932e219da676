"""Write XML, escaping users' text."""

import re
from xml.sax.saxutils import escape, quoteattr

from service.engine.options import Label
from service.engine.report.export.syntax import not_exportable

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_PLAIN = re.compile(r"[\w#.() -]*")
_BREAKS = re.compile("[<>&\\]\n\U00010000-\U0010ffff]")


def element(tag: str, /, *content: str, **attributes: Label) -> str:
    """Write an element. `content` must be markup already."""
    opening = f"<{tag}{attributes_of(attributes)}"
    return f"{opening}>{''.join(content)}</{tag}>" if content else f"{opening}/>"


def block(tag: str, /, *content: str, **attributes: Label) -> str:
    """Write an element with each part on a line of its own."""
    return element(tag, *(f"\n{part}" for part in content), "\n", **attributes)


def attributes_of(attributes: dict[str, Label]) -> str:
    """Write the attributes. An underscore in a name stands for a hyphen."""
    return "".join([_attribute(name, value) for name, value in attributes.items()])


def _attribute(name: str, value: Label) -> str:
    is_plain = type(value) in (int, float) or (type(value) is str and _PLAIN.fullmatch(value))
    return f" {name.replace('_', '-')}=" + (f'"{value}"' if is_plain else quoteattr(_spelled(value)))


def text_of(value: Label) -> str:
    return escape(_spelled(value), {"\r": "&#13;"})


def unbroken_text_of(value: Label) -> str:
    """Write text as CDATA if a parser would deliver it in pieces, since pypmml keeps only the last."""
    text = _spelled(value)
    fits_cdata = "]]>" not in text and "\r" not in text
    return f"<![CDATA[{text}]]>" if fits_cdata and _BREAKS.search(text) else text_of(text)


def _spelled(value: Label) -> str:
    if isinstance(value, str) and _NOT_XML.search(value):
        raise not_exportable(f"XML cannot hold the control character in {value!r}.")
    return str(value).lower() if isinstance(value, bool) else str(value)
