"""Listing every object below a prefix. Pages come one after another, so several ranges run at once."""

from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import NamedTuple

from tfprep.storage.objects.client import Client
from tfprep.storage.objects.driver import Address, Object, Page

PAGE_KEYS = 1000
"""The most that either store gives at once."""

_RANGES_AT_ONCE = 8  # Enough to hide the wait for a page behind the parsing of the others.
_PAGES_BEFORE_SPLITTING = 3


class _KeyRange(NamedTuple):
    """The keys above `after`, up to and including `last`. None means that there is no end."""

    after: str
    last: str | None

    def holds(self, key: str) -> bool:
        return self.after < key and (self.last is None or key <= self.last)


def list_objects(client: Client, prefix: Address) -> Iterator[Object]:
    """Yield each object whose key starts with `prefix`, once, in any order."""
    running: dict[Future[Page], _KeyRange] = {}

    def request(keys: _KeyRange, token: str | None) -> None:
        page = client.submit(
            client.driver.list_page, prefix, shallow=False, limit=PAGE_KEYS, token=token, after=keys.after
        )
        running[page] = keys

    request(_KeyRange("", None), None)
    pages = 0
    try:
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                keys = running.pop(future)
                page = future.result()
                pages += 1
                names = [stored.key for stored in page.objects]
                is_at_end = names and keys.last is not None and names[-1] >= keys.last
                if page.next_token and not is_at_end:
                    has_room = pages >= _PAGES_BEFORE_SPLITTING and len(running) + 1 < _RANGES_AT_ONCE
                    border = _border(names, len(prefix.key), keys) if has_room else None
                    if border:
                        request(_KeyRange(border, keys.last), None)
                        keys = keys._replace(last=border)
                    request(keys, page.next_token)
                yield from (stored for stored in page.objects if keys.holds(stored.key))
    finally:
        for future in running:
            future.cancel()


def _border(names: list[str], start: int, keys: _KeyRange) -> str | None:
    """Return a key that is likely many pages beyond these names, and still within their range.

    After a page of `cat/017...` that is `d`, or failing that `cb`, and so on.
    """
    if len(names) < PAGE_KEYS or names != sorted(names):  # S3's directory buckets keep no order.
        return None
    for place, (first, letter) in enumerate(zip(names[0][start:], names[-1][start:], strict=False), start):
        if first != letter:
            break
        if letter.isascii() and letter.isalnum():
            border = names[-1][:place] + chr(ord(letter) + 1)
            if keys.holds(border) and border != keys.last:
                return border
    return None
