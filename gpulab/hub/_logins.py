"""Who may log in: a roster's students by password, or through the campus's OAuth."""

import asyncio
from pathlib import Path
from typing import Any

from oauthenticator.generic import GenericOAuthenticator
from traitlets.config import Config

from . import _settings as settings
from ._accounts import HASHES, matches, read_hashes, user_name
from ._errors import HubError
from ._gate import configure_gate
from ._logouts import RosterWatcher

_OAUTH = {
    "client_id": "GPULAB_OAUTH_CLIENT_ID",
    "client_secret": "GPULAB_OAUTH_CLIENT_SECRET",
    "authorize_url": "GPULAB_OAUTH_AUTHORIZE_URL",
    "token_url": "GPULAB_OAUTH_TOKEN_URL",
    "userdata_url": "GPULAB_OAUTH_USERDATA_URL",
    "oauth_callback_url": "GPULAB_OAUTH_CALLBACK_URL",
}


class RosterAuthenticator(RosterWatcher):
    """The file is read at each login, so that a late student needs no restart."""

    def normalize_username(self, username: str) -> str:
        return user_name(username)

    async def authenticate(self, handler: Any, data: dict[str, str]) -> str | None:
        user = user_name(data.get("username", ""))
        stored = read_hashes(Path(self.hashes)).get(user)
        is_right = await asyncio.to_thread(matches, data.get("password", "").strip(), stored)
        is_current = stored == read_hashes(Path(self.hashes)).get(user)  # a reset may have come during the wait
        return user if is_right and is_current else None


class CampusAuthenticator(RosterWatcher, GenericOAuthenticator):
    """The campus says who someone is, and the roster whether they are in the class."""

    def admits_unlisted(self, user: Any) -> bool:
        return self.allow_all or super().admits_unlisted(user)

    async def check_allowed(self, username: str, auth_model: Any) -> bool:
        is_listed = bool(self.hashes) and username in read_hashes(Path(self.hashes))
        return is_listed or await super().check_allowed(username, auth_model)


def configure_logins(c: Config) -> None:
    hashes = Path(settings.text("GPULAB_LOGINS"), HASHES)
    has_roster = bool(settings.text("GPULAB_LOGINS")) and hashes.exists() and bool(read_hashes(hashes))
    c.Authenticator.admin_users = set(settings.words("GPULAB_ADMINS"))
    configure_gate(c)
    if any(map(settings.text, _OAUTH.values())):
        _configure_oauth(c, str(hashes) if has_roster else "")
    elif has_roster:
        c.JupyterHub.authenticator_class = RosterAuthenticator
        c.RosterAuthenticator.hashes = str(hashes)
        c.RosterAuthenticator.allow_all = True  # all who have a password
    else:
        raise HubError(
            "Nobody could log in. Run `gpulab logins ROSTER.csv` and set GPULAB_LOGINS to the folder that holds "
            f"{HASHES}, or give the GPULAB_OAUTH_ settings. docs/hub.md describes both."
        )


def _configure_oauth(c: Config, hashes: str) -> None:
    if missing := [name for name in _OAUTH.values() if not settings.text(name)]:
        raise HubError(f"OAuth also needs {', '.join(missing)}.")
    everyone = settings.is_yes("GPULAB_OAUTH_EVERYONE")
    if not (hashes or everyone):
        raise HubError(
            "OAuth needs to know who is in the class. Run `gpulab logins ROSTER.csv` and set GPULAB_LOGINS, "
            "or set GPULAB_OAUTH_EVERYONE=yes to admit everyone who has an account with the provider."
        )
    c.JupyterHub.authenticator_class = CampusAuthenticator
    c.CampusAuthenticator.update(
        {trait: settings.text(name) for trait, name in _OAUTH.items()},
        hashes=hashes,
        allow_all=everyone,
        any_allow_config=True,  # JupyterHub cannot see that the roster admits anyone, and would warn
        login_service="your campus account",
        scope=settings.words("GPULAB_OAUTH_SCOPES", "openid email"),
        username_claim=settings.text("GPULAB_OAUTH_USERNAME_CLAIM", "email"),
    )
