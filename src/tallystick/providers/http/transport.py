"""Sends one request to an app, and to no other origin. Nothing is retried here: that is the call pool's job."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import aiohttp
from yarl import URL

from tallystick.evals.candidates.calls import CallFailed, Next
from tallystick.outbound import web_proxy_for
from tallystick.providers.connections import connection_failure
from tallystick.providers.http.request import AppRequest

MAX_REPLY_BYTES = 32 * 2**20
_MOST_REDIRECTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)
_KEEP_THE_REQUEST = (307, 308)


class AppResponse(NamedTuple):
    status: int
    headers: Mapping[str, str]
    media_type: str
    charset: str | None
    body: bytes


class AppConnection:
    """No connection is opened before the first request."""

    def __init__(self, origin: URL) -> None:
        self._origin = origin
        self._proxy = web_proxy_for(str(origin))
        self._session: aiohttp.ClientSession | None = None

    async def send(self, request: AppRequest, cookies: dict[str, str]) -> AppResponse:
        """`cookies` are one conversation's, and are brought up to date. Raises `CallFailed`."""
        try:
            return await self._followed(request, cookies)
        except (aiohttp.ClientError, OSError) as error:
            raise connection_failure(error, "app") from None
        except ValueError as error:
            text = f"no request could be sent ({type(error).__name__}). Check the URL and the headers."
            raise CallFailed("harness", text, Next.GIVE_UP) from None

    async def aclose(self) -> None:
        if self._session is not None:
            await self._session.close()
            self._session = None

    async def _followed(self, request: AppRequest, cookies: dict[str, str]) -> AppResponse:
        if self._session is None:
            # The call pool limits the time and the calls in flight. A shared jar would let cases see each other.
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(sock_connect=20),
            )
        url = request.url
        for _ in range(_MOST_REDIRECTS + 1):
            async with self._session.request(
                request.method,
                url,
                headers=_with_cookies(request.headers, cookies),
                data=request.body,
                proxy=self._proxy,
                allow_redirects=False,
            ) as response:
                _take_cookies(response, cookies)
                if response.status not in _REDIRECTS:
                    body = await _whole_body(response)
                    return AppResponse(response.status, response.headers, response.content_type, response.charset, body)
                url = self._redirected(url, response)
        raise CallFailed("api", f"the app redirected over {_MOST_REDIRECTS} times. Check `url`.", Next.GIVE_UP)

    def _redirected(self, url: URL, response: aiohttp.ClientResponse) -> URL:
        """The request holds secrets and a case, so it goes to no other scheme, host or port."""
        target = url.join(URL(response.headers.get("location", "")))
        origin = self._origin
        if (target.scheme, target.host, target.port) != (origin.scheme, origin.host, origin.port):
            where = "another origin"
        elif response.status not in _KEEP_THE_REQUEST:
            where = "a page that would not get the request"
        else:
            return target
        text = f"HTTP {response.status}: the app redirects to {where}, which is not followed. Check `url` and the key."
        failure = CallFailed("api", text, Next.GIVE_UP, may_be_billed=False)
        failure.status = response.status
        raise failure


def _take_cookies(response: aiohttp.ClientResponse, cookies: dict[str, str]) -> None:
    """Each value is kept as it came (RFC 6265). aiohttp would quote one with a `/` or `=`, as a load balancer's has."""
    for header in response.headers.getall("set-cookie", ()):
        name, has_value, value = header.partition(";")[0].partition("=")
        if has_value:
            cookies[name.strip()] = value.strip()


def _with_cookies(headers: dict[str, str], cookies: dict[str, str]) -> dict[str, str]:
    """The app's cookies join those that the suite sends, and replace any of the same name."""
    if not cookies:
        return headers
    key = next((name for name in headers if name.lower() == "cookie"), "Cookie")
    written = (each.strip() for each in headers.get(key, "").split(";"))
    kept = [each for each in written if each and each.partition("=")[0] not in cookies]
    return headers | {key: "; ".join([*kept, *(f"{name}={value}" for name, value in cookies.items())])}


async def _whole_body(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > MAX_REPLY_BYTES:
            raise CallFailed("parser", f"the reply is over {MAX_REPLY_BYTES // 2**20} MB", Next.GIVE_UP)
    return bytes(body)
