"""The hub stands between browsers and students' servers, and forwards only what `_passes` allows.

A server's own check of its visitors is no protection for them, because its student can replace it.
"""

import asyncio
import re
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import quote, unquote

import aiohttp
from jupyterhub.handlers import BaseHandler
from jupyterhub.proxy import ConfigurableHTTPProxy
from tornado import web
from tornado.httputil import HTTPHeaders, url_concat
from tornado.iostream import StreamClosedError
from tornado.websocket import WebSocketClosedError, WebSocketHandler
from traitlets.config import Config
from yarl import URL

from ._passes import PASS, VISIT, EnterHandler, VisitHandler, after_login, read_pass, refuse_planted_cookies

# These describe one connection, and each side of the gate has its own.
_HOP_HEADER = re.compile("connection|keep-alive|transfer-encoding|upgrade|expect|te|trailer|sec-websocket-.*", re.I)
_LARGEST_MESSAGE = 100 * 2**20  # as much as the hub takes in one request


@cache
def _client() -> aiohttp.ClientSession:
    """It changes nothing that passes, and remembers no one's cookies."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(sock_connect=30),
        auto_decompress=False,
        skip_auto_headers=("Accept-Encoding", "Content-Type"),
        middlewares=[_refuse_odd_answers],
    )


async def _refuse_odd_answers(request: aiohttp.ClientRequest, send: Any) -> aiohttp.ClientResponse:
    """The client would follow a WebSocket's redirect, and the hub can reach places that a student cannot."""
    answer = await send(request)
    if (answer.status == 101) != ("Upgrade" in request.headers):
        answer.close()
        raise web.HTTPError(answer.status if 400 <= answer.status < 500 else 502)
    return answer


class Gate(BaseHandler, WebSocketHandler):
    """Everything under /user/NAME/."""

    _accept_token_auth = True
    ping_interval = 30  # seconds; a reverse proxy drops a WebSocket that is silent
    ping_timeout = 0  # none, since a ping can wait behind a large output
    _socket: aiohttp.ClientWebSocketResponse

    @property
    def _is_websocket(self) -> bool:
        return self.request.headers.get("Upgrade", "").lower() == "websocket"

    def get_auth_token(self) -> str | None:
        if visit := self.get_signed_cookie(VISIT):
            return visit.decode()
        # A link can carry a token in its address too, but a link cannot open a WebSocket.
        return super().get_auth_token() or (self.get_query_argument("token", None) if self._is_websocket else None)

    def get_current_user_cookie(self) -> Any:
        user, session = read_pass(self)
        return user if session == self.get_session_cookie() else None

    def check_xsrf_cookie(self) -> None:
        """The server checks this itself, and a WebSocket's origin too."""

    def check_origin(self, origin: str) -> bool:
        return True

    async def get(self, name: str) -> None:
        if not (spawner := self._spawner(name)):  # the hub's own page offers to start it
            return self.redirect(self.hub.base_url + self.request.uri.removeprefix(self.base_url))
        refuse_planted_cookies(self)
        if not self._is_admitted(spawner):
            if self.get_cookie(VISIT):
                raise web.HTTPError(403, "This visit has ended, or is to another server. Close this window.")
            if self.request.method != "GET" or self._is_websocket or self.get_auth_token():
                raise web.HTTPError(403)
            return self.redirect(url_concat(f"{self.hub.base_url}enter/{quote(name)}", {"next": self.request.uri}))
        if "Service-Worker" in self.request.headers:
            raise web.HTTPError(403, "A service worker would stay in the browser after its user has logged out.")

        self._login = getattr(self.current_user, "cookie_id", None)  # a service has none
        url = URL(spawner.server.host + self.request.uri, encoded=True)
        try:
            await (self._forward_websocket(url, name) if self._is_websocket else self._forward(url))
        except (aiohttp.ClientError, StreamClosedError) as error:
            if not self._headers_written:
                raise web.HTTPError(503, "The server does not answer.") from error
            self.detach().close()  # or half a file would look whole

    head = post = put = patch = delete = options = get

    def _spawner(self, name: str) -> Any:
        """The running server that the address names. A named one's address starts with that of the default one."""
        owner, path = self.find_user(name), unquote(self.request.path)
        ready = [spawner for spawner in owner.spawners.values() if spawner.ready] if owner else []
        matching = [spawner for spawner in ready if path.startswith(unquote(spawner.server.base_url))]
        return max(matching, key=lambda spawner: len(spawner.name), default=None)

    def _is_admitted(self, spawner: Any) -> bool:
        if self.get_token():
            return self.has_scope(f"access:servers!server={spawner.user.name}/{spawner.name}")
        return self.current_user is spawner.user

    @property
    def _is_logged_out(self) -> bool:
        """Whether the user has been reset, removed or deleted since this request was let in."""
        user = self.current_user
        return bool(self._login) and (self.users.get(user.id) is not user or user.cookie_id != self._login)

    def _forwarded_headers(self) -> list[tuple[str, str]]:
        headers = HTTPHeaders(self.request.headers)
        cookies = headers.pop("Cookie", "").split(";")
        if kept := ";".join(cookie for cookie in cookies if cookie.partition("=")[0].strip() not in (PASS, VISIT)):
            headers["Cookie"] = kept.strip()
        if self.get_signed_cookie(VISIT):
            headers["Authorization"] = f"token {self.get_auth_token()}"
        return [(name, value) for name, value in headers.get_all() if not _HOP_HEADER.fullmatch(name)]

    async def _forward(self, url: URL) -> None:
        method, headers, body = self.request.method, self._forwarded_headers(), self.request.body or None
        async with _client().request(method, url, headers=headers, data=body, allow_redirects=False) as answer:
            self.set_status(answer.status)
            for name in list(self._headers):
                self.clear_header(name)
            for key, value in answer.raw_headers:
                if not _HOP_HEADER.fullmatch(name := key.decode("latin1")):
                    self.add_header(name, value)
            if answer.status != 200:  # some statuses have no body, whatever length they claim
                self.clear_header("Content-Length")
            self.add_header("Vary", "Cookie")  # so that no cache shows the page to another user
            await self.flush()
            async for chunk in answer.content.iter_any():
                if self._is_logged_out:
                    raise StreamClosedError
                self.write(chunk)
                await self.flush()

    async def _forward_websocket(self, url: URL, name: str) -> None:
        protocols = self.request.headers.get("Sec-WebSocket-Protocol", "").replace(",", " ").split()
        async with _client().ws_connect(
            url, headers=self._forwarded_headers(), protocols=protocols, max_msg_size=_LARGEST_MESSAGE
        ) as self._socket:
            await WebSocketHandler.get(self, name)  # this returns when the browser's end closes

    def select_subprotocol(self, subprotocols: list[str]) -> str | None:
        return self._socket.protocol

    def open(self, *arguments: str, **options: str) -> None:
        self._reader = asyncio.create_task(self._read_socket())

    async def _read_socket(self) -> None:
        with suppress(WebSocketClosedError):
            async for message in self._socket:
                if self._is_logged_out or message.type is aiohttp.WSMsgType.ERROR:
                    break
                await self.write_message(message.data, binary=message.type is aiohttp.WSMsgType.BINARY)
        self.close()

    async def on_message(self, message: str | bytes) -> None:
        if self._is_logged_out:
            return self.close()
        with suppress(ConnectionError):  # the reader closes the browser's end
            await (self._socket.send_str(message) if isinstance(message, str) else self._socket.send_bytes(message))

    def write_error(self, status_code: int, **details: Any) -> None:
        """Plain text, because a student's page can read it, and the hub's own pages hold their user's secrets."""
        error = details["exc_info"][1] if "exc_info" in details else None
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.write(getattr(error, "log_message", None) or self._reason)

    def _log(self) -> None:
        """The server logs its own requests, which would swamp the hub's log."""
        if self.get_status() >= 400:
            super()._log()


class GatedProxy(ConfigurableHTTPProxy):
    """Sends each server's route to the hub. The route is still needed, because the proxy records its activity."""

    _has_gate = False

    async def add_route(self, routespec: str, target: str, data: dict[str, Any]) -> None:
        if "user" in data and not self.host_routing:  # with a domain a user, the browser keeps them apart
            target, data = self.hub.host, data | {"server": target}
        await super().add_route(routespec, target, data)

    async def get_all_routes(self) -> dict[str, Any]:
        """JupyterHub compares these with its servers, and so replaces any route that goes round the gate."""
        routes = await super().get_all_routes()
        if not self.host_routing:
            self._install_gate()
            for route in routes.values():
                if "user" in route["data"]:
                    route["target"] = route["data"].get("server")
        return routes

    def _install_gate(self) -> None:
        """JupyterHub has no setting for a page outside /hub/. It asks for the routes just before it listens."""
        if not self._has_gate:
            base, hub = self.app.base_url, self.hub.base_url
            pages = [
                (f"{base}user/([^/]+)/.*", Gate),
                (f"{hub}enter/([^/]+)", EnterHandler),
                (f"{hub}visit", VisitHandler),
            ]
            self.app.tornado_application.add_handlers(".*", pages)
            self._has_gate = True


def configure_gate(c: Config) -> None:
    c.JupyterHub.proxy_class = GatedProxy
    c.Authenticator.post_auth_hook = after_login
