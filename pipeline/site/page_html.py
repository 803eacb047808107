"""Build HTML safely: every plain string is escaped, and only `Html` is kept as markup."""

import re
from html import escape


class Html(str):
    """A string that is already markup, and must not be escaped."""

    __slots__ = ()


def tag(element: str, /, *children: str | None, **attributes: str | None) -> Html:
    """Return an element. A child or an attribute that is None is left out.

    Write `class_` for the attribute `class`, and `aria_live` for `aria-live`.
    """
    opening = element
    for keyword, value in attributes.items():
        if value is not None:
            name = keyword.strip("_").replace("_", "-")
            opening += f' {name}="{escape(value)}"'
    if element == "meta":
        return Html(f"<{opening}>")

    content: list[str] = []
    for child in children:
        if isinstance(child, Html):
            content.append(child)
        elif child:
            content.append(escape(child))
    return Html(f"<{opening}>{''.join(content)}</{element}>")


def link(url: str | None, text: str) -> Html:
    """Return a link if `url` is http, https or relative. Otherwise return only the text.

    Other URLs are unsafe. For example, a `javascript:` URL would run code.
    """
    if url and re.match(r"https?://|[^:]*$", url):
        return tag("a", text, href=url)
    return tag("span", text)
