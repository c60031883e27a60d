"""A user whose password is reset, or who is removed from the roster, is logged out everywhere."""

import asyncio
from pathlib import Path
from typing import Any

from jupyterhub import orm
from jupyterhub.auth import Authenticator
from jupyterhub.utils import new_token
from sqlalchemy import Column, MetaData, Table, Text
from tornado.ioloop import IOLoop, PeriodicCallback
from traitlets import Unicode

from ._accounts import read_hashes
from ._errors import HubError

# Each password has a new salt. The hub's database keeps the last ones seen, so that a change is noticed even if it
# was made while the hub was down.
_SEEN = Table("gpulab_salts", MetaData(), Column("name", Text), Column("salt", Text))


class RosterWatcher(Authenticator):
    """Goes before a real authenticator among a class's bases."""

    hashes = Unicode().tag(config=True)
    _app: Any = None
    _salts: dict[str, str]
    _complaint = ""

    def admits_unlisted(self, user: Any) -> bool:
        """Whether this user belongs on the hub without being in the roster."""
        return user.admin

    def get_handlers(self, app: Any) -> list[Any]:
        """JupyterHub calls this once, when its database is ready and before it listens."""
        if self.hashes:
            self._app = app
            _SEEN.create(app.db.connection(), checkfirst=True)
            self._salts = {row.name: row.salt for row in app.db.execute(_SEEN.select())}
            self._review()
            PeriodicCallback(self._review, 500).start()
        return super().get_handlers(app)

    async def run_post_auth_hook(self, handler: Any, auth_model: dict[str, Any]) -> dict[str, Any]:
        if self._app:  # now, or the next review would end the session that a new password has just begun
            self._review()
        return await super().run_post_auth_hook(handler, auth_model)

    def _review(self) -> None:
        try:
            salts = {name: stored.partition(":")[0] for name, stored in read_hashes(Path(self.hashes)).items()}
        except HubError as error:  # a damaged file must not stop the whole class's servers
            if str(error) != self._complaint:
                self.log.error("%s Nobody is logged out until the hub can read that file.", error)
            self._complaint = str(error)
            return
        self._complaint = ""
        if salts == self._salts:
            return
        db = self._app.db
        for user in db.query(orm.User).all():
            if self._is_revoked(user, salts):
                self._log_out(self._app.users[user])
        db.execute(_SEEN.delete())
        for name, salt in salts.items():
            db.execute(_SEEN.insert().values(name=name, salt=salt))
        db.commit()
        self._salts = salts

    def _is_revoked(self, user: Any, salts: dict[str, str]) -> bool:
        if not self._salts:  # there is nothing to compare with yet
            return user.name not in salts and not self.admits_unlisted(user)
        return user.name in self._salts and salts.get(user.name) != self._salts[user.name]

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
