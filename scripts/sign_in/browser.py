"""A stand-in for a person at a browser, who fills in Keycloak's login form and agrees to what it asks.

Usage: browser.py CA_FILE LOGIN PASSWORD URL
"""

from __future__ import annotations

import ssl
import sys
import urllib.error
import urllib.request
from html.parser import HTMLParser
from urllib.parse import urlencode, urljoin

# The login form, the consent that a device needs, and the last page.
MOST_PAGES = 3


class Form(HTMLParser):
    """The form on a page, filled in. Its `action` is None if the page has none."""

    def __init__(self, page: str, answers: dict[str, str]) -> None:
        super().__init__()
        self.action: str | None = None
        self.fields: dict[str, str] = {}
        self._answers = answers
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {key: value or "" for key, value in attrs}
        name = attributes.get("name", "")
        if tag == "form":
            self.action = attributes.get("action", "")
        elif tag in ("input", "button") and name in self._answers:
            self.fields[name] = self._answers[name]
        elif tag == "input" and attributes.get("type") == "hidden":
            self.fields[name] = attributes.get("value", "")


def visit(ca_file: str, login: str, password: str, url: str) -> None:
    """Opens `url`, and submits forms until a page has none."""
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}),
        urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=ca_file)),
        urllib.request.HTTPCookieProcessor(),
    )
    answers = {"username": login, "password": password, "accept": "Yes"}
    body = None
    for _ in range(MOST_PAGES):
        with opener.open(url, body, timeout=60) as page:
            form = Form(page.read().decode(), answers)
        if form.action is None:
            return
        url = urljoin(page.url, form.action)
        body = urlencode(form.fields).encode()
    sys.exit(f"browser: Keycloak still shows a form, with the fields {sorted(form.fields)}")


if __name__ == "__main__":
    try:
        visit(*sys.argv[1:])
    except urllib.error.HTTPError as error:
        sys.exit(f"browser: {error.url} gave {error.code}")
