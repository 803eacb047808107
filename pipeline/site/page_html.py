"""Building HTML in which every plain string stays text."""

import re
from html import escape


class Html(str):
    """Markup, as opposed to text."""

    __slots__ = ()


def tag(element: str, /, *children: str | None, **attributes: str | None) -> Html:
    """`class_` is class and `aria_live` is aria-live. None leaves a child or an attribute out."""
    pairs = "".join(
        f' {name.strip("_").replace("_", "-")}="{escape(value)}"'
        for name, value in attributes.items()
        if value is not None
    )
    if element == "meta":
        return Html(f"<meta{pairs}>")
    inner = "".join(each if isinstance(each, Html) else escape(each or "") for each in children)
    return Html(f"<{element}{pairs}>{inner}</{element}>")


def link(url: str | None, text: str) -> Html:
    """Plain text unless `url` is on the web or in this site: a `javascript:` one would run."""
    if url and re.match(r"https?://|[^:]*$", url):
        return tag("a", text, href=url)
    return tag("span", text)
