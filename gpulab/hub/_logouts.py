"""A user whose password is reset, or who is removed from the roster, is logged out everywhere."""

import asyncio
from pathlib import Path
from typing import Any

from jupyterhub import orm
from jupyterhub.auth import Authenticator
from jupyterhub.utils import new_token
from tornado.ioloop import IOLoop, PeriodicCallback
from traitlets import Unicode

from ._accounts import read_hashes
from ._errors import HubError

# Each password has a new salt. The database keeps the one under which a user logged in, or "" if they had none,
# so that a change is noticed even if it was made while the hub was down.
_SALT = "gpulab_salt"


class RosterWatcher(Authenticator):
    """Goes before a real authenticator among a class's bases."""

    hashes = Unicode().tag(config=True)
    _app: Any = None
    _salts: dict[str, str] | None = None
    _complaint = ""

    def admits_unlisted(self, user: Any) -> bool:
        return user.admin

    def get_handlers(self, app: Any) -> list[Any]:
        """JupyterHub calls this once, when its database is ready and before it listens."""
        if self.hashes:
            self._app = app
            self._review()
            PeriodicCallback(self._review, 500).start()
        return super().get_handlers(app)

    async def run_post_auth_hook(self, handler: Any, auth_model: dict[str, Any]) -> dict[str, Any]:
        if self._app:  # now, or the next review would end the session that a new password has just begun
            self._review()
        return await super().run_post_auth_hook(handler, auth_model)

    def add_user(self, user: Any) -> None:
        super().add_user(user)
        if self._salts is not None:
            self._record(user, self._salts.get(user.name, ""))

    def _record(self, user: Any, salt: str) -> None:
        user.state = (user.state or {}) | {_SALT: salt}
        self._app.db.commit()

    def _review(self) -> None:
        try:
            salts = {name: stored.partition(":")[0] for name, stored in read_hashes(Path(self.hashes)).items()}
        except HubError as error:  # a damaged file must not stop the whole class's servers
            if str(error) != self._complaint:
                self.log.error("%s Until then, nobody is logged out.", error)
            self._complaint = str(error)
            return
        self._complaint = ""
        if salts == self._salts:
            return
        for user in self._app.db.query(orm.User).all():
            before, now = (user.state or {}).get(_SALT), salts.get(user.name, "")
            if before == now:
                continue
            if before or (before is None and not now and not self.admits_unlisted(user)):
                self._log_out(self._app.users[user])
            self._record(user, now)
        self._salts = salts

    def _log_out(self, user: Any) -> None:
        self.log.info("Logging out %s, whose login was reset or removed", user.name)
        user.cookie_id = new_token()
        for credential in (*user.api_tokens, *user.oauth_codes, *user.shares, *user.share_codes):
            self._app.db.delete(credential)
        # A server remembers who was logged in, and runs whatever they left running.
        for name in user.orm_spawners:
            IOLoop.current().add_callback(self._stop, user, name)

    async def _stop(self, user: Any, name: str) -> None:
        await self._app._start_future  # a cluster's servers outlast the hub, which finds them as it starts
        spawner = user.spawners[name]
        while spawner.pending:  # JupyterHub cannot stop a server that is still starting
            await asyncio.sleep(0.1)
        if spawner.active:
            spawner._stop_pending = True  # as JupyterHub's own handler does, so that nobody else stops it meanwhile
            try:
                await self._app.proxy.delete_user(user, name)
            finally:
                await user.stop(name)
