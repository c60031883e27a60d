"""Which browser may open which server.

A student can make their server send any page, and that page has the hub's origin. It could do whatever its browser is
logged in to do. So a browser that is logged in opens its own user's servers only, and an admin visits the others from
a private window, where nobody is logged in. Each kind of browser has a cookie to show at the gate.
"""

from datetime import timedelta
from typing import Any

from jupyterhub import orm
from jupyterhub.handlers import BaseHandler
from tornado import web
from tornado.escape import xhtml_escape
from tornado.httputil import url_concat

PASS = "gpulab-pass"  # says who is logged in, since browsers send JupyterHub's own cookie to /hub/ alone
VISIT = "gpulab-visit"  # holds a token for one student's server
_VISIT_LASTS = timedelta(hours=1)


def give_pass(handler: Any, user: Any) -> None:
    """Logging out ends the session, and a reset changes `cookie_id`. Either makes the pass worthless."""
    value = f"{user.cookie_id}:{handler.get_session_cookie() or handler.set_session_cookie()}"
    handler.set_signed_cookie(PASS, value, **_cookie_options(handler))


def read_pass(handler: Any) -> tuple[Any, str]:
    """The user to whom the browser's pass was given, or None, and the session in which it was."""
    value = handler.get_signed_cookie(PASS, max_age_days=handler.cookie_max_age_days) or b""
    cookie_id, _, session = value.decode().partition(":")
    record = handler.db.query(orm.User).filter_by(cookie_id=cookie_id).first()
    return record and handler.users[record], session


def refuse_planted_cookies(handler: Any) -> None:
    """Another site of the campus's domain can add a student's cookie to a browser, but cannot replace the hub's."""
    names = [cookie.partition("=")[0].strip() for cookie in handler.request.headers.get("Cookie", "").split(";")]
    if names.count(PASS) + names.count(VISIT) > 1:
        raise web.HTTPError(403, "This browser has two logins for the hub. Clear its cookies, and log in again.")


def _cookie_options(handler: Any) -> dict[str, Any]:
    options = {"httponly": True, "secure": handler.request.protocol == "https", "samesite": "Lax"}
    return options | handler.settings.get("cookie_options", {}) | {"path": handler.base_url}


async def after_login(authenticator: Any, handler: Any, login: dict[str, Any]) -> dict[str, Any]:
    """Replaces the pass of whoever used this browser before."""
    if handler.get_cookie(VISIT):
        raise web.HTTPError(403, "This window has shown a student's server, so log in from another window.")
    give_pass(handler, await handler.auth_to_user(login))
    return login


class EnterHandler(BaseHandler):
    """The gate sends a browser here when it has no pass for a server."""

    @web.authenticated
    async def get(self, name: str) -> None:
        refuse_planted_cookies(self)
        user, holder = self.current_user, read_pass(self)[0]
        if holder not in (None, user):  # the login may have been planted, so neither cookie can stay
            self.clear_cookie(PASS, path=self.base_url)
            self.clear_login_cookie()
            self.redirect(self.settings["login_url"])
        elif user.name == name:
            give_pass(self, user)
            self.redirect(self.get_next_url(user))
        elif (owner := self.find_user(name)) and self.has_scope(scope := f"access:servers!server={name}/"):
            seconds = _VISIT_LASTS.total_seconds()
            token = user.new_api_token(scopes=[scope], expires_in=seconds, note=f"Visit to {name}")
            query = {"code": self.create_signed_value(VISIT, token).decode(), "next": self.get_next_url(owner)}
            self.set_header("Cache-Control", "no-store")
            self.finish(await self._invitation(name, url_concat(f"{self.hub.base_url}visit", query)))
        else:
            raise web.HTTPError(403, "This server belongs to someone else.")

    async def _invitation(self, name: str, link: str) -> str:
        message = (
            f'Right-click <a id="visit" href="{xhtml_escape(link)}">this link to the server</a>, and open it in a '
            "private window. It works for an hour. The student controls every page that you will see there, so "
            "type no password in that window, and close it when you have finished."
        )
        return await self.render_template("error.html", status_code="Visit", status_message=name, message_html=message)


class VisitHandler(BaseHandler):
    """The link that an admin opens in a private window."""

    def get(self) -> None:
        code = self.get_argument("code")
        if self.current_user or self.get_cookie(VISIT, code) != code:
            raise web.HTTPError(
                403,
                "This window is logged in, or has already visited a server. "
                "Close all your private windows, and open the link in a new one.",
            )
        if not self.get_signed_cookie(VISIT, code):
            raise web.HTTPError(403, "This link is incomplete. Copy the whole of it.")
        self.clear_cookie(PASS, path=self.base_url)  # one may be left from a login that has ended
        # Strict, because the gate turns this cookie into a token, and a server takes a token from any site.
        self.set_cookie(VISIT, code, **_cookie_options(self) | {"samesite": "Strict"})
        self.redirect(self.get_next_url())
