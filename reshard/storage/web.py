"""http:// and https://: single files, with no listing."""

import re
from collections.abc import Mapping
from urllib.parse import quote, urlsplit

from reshard.errors import DataError, UsageError
from reshard.model.stamps import stamp_of
from reshard.storage.base import Entry
from reshard.storage.client import Client
from reshard.storage.remote import RemoteStore
from reshard.storage.streams import Body

# S3, Google, CloudFront and Azure sign a URL with these parameters.
_SIGNING = re.compile(
    r"(x-amz-.*|x-goog-.*|\w+access(key)?id|signature|expires|policy|key-pair-id|sig|s[etpv])=.*",
    re.IGNORECASE,
)
_FIX = "Check the URL's credentials. A signed URL may have expired."


class Web(RemoteStore):
    def __init__(self) -> None:
        self._client = Client(_FIX, use_netrc=True)

    def head(self, path: str) -> Entry:
        # This sends a GET, since a URL that is signed for GET does not accept HEAD.
        try:
            body = self.get(path, range(1))
        except DataError:  # An empty file has no first byte.
            body = self.get(path)
        body.close()
        return Entry(path, body.size, body.stamp)

    def get(self, path: str, span: range | None = None) -> Body:
        return self._client.get(path, path, span, _stamp)

    def page(self, prefix: str, token: str | None, deep: bool) -> tuple[list[Entry], str | None]:
        message = f"The files under {prefix} cannot be listed: a web server has no listing."
        raise UsageError(message, "Give the URL of each file.")

    def resolve(self, location: str) -> str:
        """Percent-encode spaces and quotes, so that `redact` finds the whole URL in any text."""
        if not location.isascii() or re.search(r"[\s'\"]", location):
            location = quote(location, safe="%/:?#[]@!$&()*+,;=~")
        return re.sub(
            r"(?<=//)[^/?#]*(?=@)", lambda user: user[0].replace("@", "%40"), location, count=1
        )

    def identity(self, path: str) -> str:
        url = urlsplit(path)
        query = "&".join(part for part in url.query.split("&") if not _SIGNING.fullmatch(part))
        return f"{url.netloc.rpartition('@')[2].lower()}{url.path}?{query}"

    def glob(self, pattern: str) -> list[Entry]:
        if "*" in urlsplit(pattern).path:
            return super().glob(pattern)
        return [entry] if (entry := self.stat(pattern)) else []  # `?` starts a query here.


def _stamp(headers: Mapping[str, str]) -> str:
    etag = headers.get("etag", "").removeprefix("W/").strip('"')
    return stamp_of(etag, headers.get("last-modified", ""))
