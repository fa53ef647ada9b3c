"""hf://datasets/OWNER/NAME[@REVISION]/PATH: a dataset on the Hugging Face Hub."""

import re
import threading
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urljoin, urlsplit

from huggingface_hub import constants, get_token

from reshard.errors import StorageError, UsageError
from reshard.storage.base import Entry
from reshard.storage.client import Client
from reshard.storage.remote import RemoteStore
from reshard.storage.retry import missing, retried
from reshard.storage.revisions import commit_of
from reshard.storage.streams import Body

_URL = re.compile(
    r"(?i:hf)://datasets/(?P<repo>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(?P<file>.*))?"
)
_COMMIT = re.compile(r"[0-9a-f]{40}")
_PINNED = re.compile(rf"(hf://datasets/[\w.-]+/[\w.-]+@{_COMMIT.pattern})/")
_MOST_REDIRECTS = 10
_MOST_DOWNLOAD_URLS = 4096
_FIX = (
    "Check the dataset's name. For a private or gated one, accept its terms, and set HF_TOKEN or "
    "run `hf auth login`."
)
# A repository may hold a million files, so a job that asks only a few questions does not list it.
REQUESTS_BEFORE_LISTING = 8

_PATH = attrgetter("path")


class _Place(NamedTuple):
    repo: str
    revision: str  # It is percent-encoded for use in a URL.
    file: str

    @classmethod
    def of(cls, path: str) -> "_Place":
        if not (url := _URL.fullmatch(path)):
            fix = "Write hf://datasets/OWNER/NAME, and then @REVISION or /PATH if you need them."
            raise UsageError(f"{path} does not name a dataset on the Hub.", fix)
        revision = quote(unquote(url["revision"] or "main"), safe="")
        return cls(url["repo"], revision, url["file"] or "")

    def api(self, verb: str) -> str:
        return f"{constants.ENDPOINT}/api/datasets/{self.repo}/{verb}/{self.revision}"

    def entry(self, item: dict[str, Any]) -> Entry:
        path = f"hf://datasets/{self.repo}@{self.revision}/{item['path']}"
        if item["type"] == "directory":
            return Entry(path, is_folder=True)
        return Entry(path, item["size"], item["oid"])


class Hub(RemoteStore):
    def __init__(self) -> None:
        self._client = Client(_FIX, _authorization)
        self._file_host = Client(_FIX)  # The token is never sent to another host.
        self._download_urls: dict[str, str] = {}
        self._listing_of = lru_cache(maxsize=64)(partial(CommitListing, self))

    def commit(self, path: str) -> str:
        answer, _ = self._client.call(path, "GET", _Place.of(path).api("revision") + "?expand=sha")
        return str(answer["sha"])

    def head(self, path: str) -> Entry:
        place = _Place.of(path.rstrip("/"))
        if not place.file:
            self.commit(path)
            return Entry(path, is_folder=True)
        items, _ = self._client.call(path, "POST", place.api("paths-info"), {"paths": place.file})
        if not items:
            raise missing(path)
        return place.entry(items[0])

    def get(self, path: str, span: range | None = None) -> Body:
        """A file's URL is reused until it expires, since the Hub limits `resolve` requests."""
        if url := self._download_urls.get(path):
            with suppress(StorageError, FileNotFoundError):
                return self._download(path, url, span)
        if len(self._download_urls) >= _MOST_DOWNLOAD_URLS:
            self._download_urls.clear()
        url = self._download_urls[path] = self._download_url(path)
        return self._download(path, url, span)

    def page(self, prefix: str, token: str | None, deep: bool) -> tuple[list[Entry], str | None]:
        place = _Place.of(prefix)
        folder = quote(place.file.rpartition("/")[0], safe="")
        first = f"{place.api('tree')}/{folder}".rstrip("/") + f"?recursive={str(deep).lower()}"
        items, response = self._client.call(prefix, "GET", token or first)
        following = response.links.get("next")
        return [place.entry(item) for item in items], str(following["url"]) if following else None

    def _download_url(self, path: str) -> str:
        """Ask the Hub where a file is served from.

        The request names no range, because the Hub would sign the URL for that range alone.
        """
        repo, revision, file = _Place.of(path)
        url = f"{constants.ENDPOINT}/datasets/{repo}/resolve/{revision}/{quote(file)}"
        for _ in range(_MOST_REDIRECTS):
            response = self._client.send(path, "HEAD", url, follow_redirects=False)
            if response.status < 300 or "Location" not in response.headers:
                return url
            url = urljoin(url, response.headers["Location"])
            if not _is_on_hub(url):
                return url
        message = f"The Hub redirects {path} more than {_MOST_REDIRECTS} times."
        raise StorageError(message, "Check HF_ENDPOINT.", path=path)

    def _download(self, path: str, url: str, span: range | None) -> Body:
        client = self._client if _is_on_hub(url) else self._file_host
        return client.get(path, url, span, lambda _: "")  # A commit's files need no stamp.

    def resolve(self, location: str) -> str:
        repo, revision, file = _Place.of(location)
        if not _COMMIT.fullmatch(revision):
            try:
                look_up = partial(retried, location, lambda: self.commit(location))
                revision = commit_of(f"{repo}@{revision}", look_up)
            except FileNotFoundError:
                message = f"The Hub has no dataset {repo} at {unquote(revision)} (HTTP 404)."
                raise UsageError(message, _FIX) from None
        return f"hf://datasets/{repo}@{revision}/{file}".rstrip("/")

    def altered(self, entries: Sequence[Entry]) -> list[Entry]:
        return []  # A commit's files cannot change.

    def _head(self, path: str) -> Entry:
        pinned = _PINNED.match(path := path.rstrip("/"))
        known = self._listing_of(pinned[1]).starting_with(path, exact=True) if pinned else None
        if known is None:
            return super()._head(path)
        if not known:
            raise missing(path)
        return known[0]

    def _list(self, prefix: str, *, deep: bool = True) -> Iterator[Entry]:
        if not (pinned := _PINNED.match(prefix)):
            return super()._list(prefix, deep=deep)
        listing, folder = self._listing_of(pinned[1]), prefix.rpartition("/")[0]
        entries = listing.starting_with(prefix)
        if entries is None:
            entries = list(super()._list(prefix, deep=deep))
            if deep:  # The Hub has listed the whole folder, whatever the prefix of the name.
                listing.add(folder, entries)
        return (entry for entry in entries if deep or "/" not in entry.path[len(folder) + 1 :])


def _is_on_hub(url: str) -> bool:
    return urlsplit(url)[:2] == urlsplit(constants.ENDPOINT)[:2]


def _authorization() -> dict[str, str]:
    """Return the header with the token. aiohttp drops it on a redirect to another host."""
    token = get_token()
    return {"Authorization": f"Bearer {token}"} if token else {}


class CommitListing:
    """Keeps the recursive listings of a commit's folders, which can never change.

    The Hub allows few requests.
    When questions keep coming that these listings cannot answer, each one also fetches a page of
    the listing of the whole commit. So the number of requests stops growing once that is complete,
    and is at most doubled for a repository so large that it never is.
    """

    def __init__(self, hub: Hub, root: str) -> None:
        self._hub, self._root = hub, root
        self._folders: dict[str, list[Entry]] = {}  # Each folder's entries are sorted by path.
        self._unanswered = 0
        self._root_entries: list[Entry] = []
        self._next_page: str | None = None
        self._lock = threading.Lock()

    def add(self, folder: str, entries: Iterable[Entry]) -> None:
        """Keep the complete recursive listing of a folder."""
        self._folders[folder] = sorted(entries, key=_PATH)

    def starting_with(self, prefix: str, *, exact: bool = False) -> list[Entry] | None:
        """Return the entries whose paths start with `prefix`, or None if the Hub must be asked.

        With `exact`, only an entry whose whole path is `prefix` is returned.
        """
        entries = self._listing_around(prefix)
        if entries is None:
            self._continue_root_listing()
            if (entries := self._listing_around(prefix)) is None:
                return None
        end = prefix + ("\0" if exact else "\U0010ffff")
        start, stop = (bisect_left(entries, bound, key=_PATH) for bound in (prefix, end))
        return entries[start:stop]

    def _listing_around(self, path: str) -> list[Entry] | None:
        while len(path := path.rpartition("/")[0]) >= len(self._root):
            if path in self._folders:
                return self._folders[path]
        return None

    def _continue_root_listing(self) -> None:
        with self._lock:
            self._unanswered += 1
            if self._unanswered <= REQUESTS_BEFORE_LISTING or self._root in self._folders:
                return
            entries, self._next_page = retried(
                self._root, lambda: self._hub.page(f"{self._root}/", self._next_page, True)
            )
            self._root_entries += entries
            if not self._next_page:
                self.add(self._root, self._root_entries)
