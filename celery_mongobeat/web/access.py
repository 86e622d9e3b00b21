"""Who may call a route: a token in a header or in the sign-in cookie, or the host app's own test."""

import dataclasses
import inspect
import json
import re
import secrets
import threading
import zlib
from collections.abc import Callable
from contextlib import suppress

from flask import Request, Response, request
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import BadRequest, Forbidden, NotFound, Unauthorized

from ..errors import ConfigError
from .callers import ADMIN, ROLES, VIEWER, Caller
from .refusals import Refusal
from .settings import WebSettings
from .tokens import SECRET_BYTES, BadToken, Tokens, admin_token

Authorize = Callable[[Request], bool | tuple[str, str]]

_MAX_COOKIE = 4000  # A browser drops a longer one without a word.
_LINK = re.compile(r"(https?://|\.{0,2}/)\S*", re.IGNORECASE)


class TokenAccess:
    def __init__(self, settings: WebSettings) -> None:
        self._tokens = Tokens(settings)

    def check(self, role: str) -> Caller:
        bearer = _bearer()
        caller = self._verify(bearer or request.cookies.get(_cookie_name()), role)
        if not bearer:
            _refuse_other_sites()
        return caller

    def uses_cookie(self) -> bool:
        return _cookie_name() in request.cookies

    def sign_in(self, response: Response) -> None:
        """Move the request's bearer token into the cookie."""
        _refuse_other_sites()
        token = _bearer() or ""
        self._verify(token, VIEWER)
        if len(token) > _MAX_COOKIE:
            raise BadRequest(f"the token has over {_MAX_COOKIE} characters, too many for a cookie")
        # Behind a proxy that ends TLS, only the browser knows the scheme.
        secure = request.is_secure or (request.origin or "").startswith("https://")
        # Without a path it goes to the folder of this route: the mount point, as the browser sees it.
        response.set_cookie(_cookie_name(), token, path=None, secure=secure, httponly=True, samesite="Strict")

    def sign_out(self, response: Response) -> None:
        _refuse_other_sites()
        response.delete_cookie(_cookie_name(), path=None, httponly=True, samesite="Strict")

    def _verify(self, token: str | None, role: str) -> Caller:
        try:
            if not token:
                raise BadToken("a token is needed: send it as Authorization: Bearer TOKEN")
            caller = self._tokens.caller(token)
        except BadToken as error:
            raise Unauthorized(str(error), www_authenticate=WWWAuthenticate("bearer")) from None
        if caller is None or not caller.has(role):
            raise Forbidden(f"the token lacks the role {'admin or viewer' if role == VIEWER else role}")
        return caller


class LinkAccess(TokenAccess):
    """For `serve` with no key set: it makes one up, and an admin's token for the link that it prints.

    That link stays in terminals and logs. So signing out ends it, by a new key.
    """

    def __init__(self, settings: WebSettings, show_token: Callable[[str], None]) -> None:
        self._settings, self._show_token = settings, show_token
        self._lock = threading.Lock()
        self._make_key()

    def sign_out(self, response: Response) -> None:
        super().sign_out(response)
        # Only someone who has the link may end it.
        with self._lock, suppress(Unauthorized):
            self.check(ADMIN)
            self._make_key()
            self._show_token(self.token)
            response.set_data(json.dumps({"ok": True, "linkEnded": True}))

    def _make_key(self) -> None:
        settings = dataclasses.replace(self._settings, key=secrets.token_hex(SECRET_BYTES).encode())
        self._tokens, self.token = Tokens(settings), admin_token(settings)

    def _verify(self, token: str | None, role: str) -> Caller:
        try:
            return super()._verify(token, role)
        except Unauthorized as refusal:
            if token:
                refusal.description = "the token is not that of the last link that serve printed"
            raise


class HostAccess:
    def __init__(self, authorize: Authorize, login_url: str | None) -> None:
        if not callable(authorize) or inspect.iscoroutinefunction(authorize):
            raise ConfigError("authorize is invalid: use a plain function that returns True or (name, role)")
        if login_url is not None and not (isinstance(login_url, str) and _LINK.fullmatch(login_url)):
            raise ConfigError("login_url is invalid: use a string such as /accounts/login/?next=/cron/")
        self._authorize, self._login_url = authorize, login_url

    def check(self, role: str) -> Caller:
        # Only these two forms: a redirect to a login page, or a coroutine, is a true value too.
        match answer := self._authorize(request):
            case True:
                caller = Caller(None, ADMIN)
            case (str(name), str(given)) if isinstance(answer, tuple) and name.strip() and given in ROLES:
                caller = Caller.named(name, given)
            case _:
                refusal = "the app that hosts this one refused the request: sign in there first"
                raise Refusal(403, refusal, loginUrl=self._login_url)
        if not caller.has(role):
            raise Forbidden(f"the role {caller.role} may not do this")
        _refuse_other_sites()
        return caller

    def uses_cookie(self) -> bool:
        return False

    def sign_in(self, response: Response) -> None:
        raise NotFound("tokens are not used here: sign in to the app that hosts this one")

    sign_out = sign_in


Access = TokenAccess | HostAccess


def _bearer() -> str | None:
    """Another scheme, such as the Basic of a proxy in front, leaves the cookie to decide."""
    scheme, _, token = request.headers.get("Authorization", "").strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def _cookie_name() -> str:
    """Browsers share cookies between ports and send them to paths below, so each dashboard has its own."""
    place = ascii((request.host, request.script_root))
    return f"mongobeat_{zlib.crc32(place.encode()):08x}"


def _refuse_other_sites() -> None:
    """A browser adds cookies and Basic passwords by itself, whichever page makes the request.

    A page elsewhere cannot add a header without CORS, which this app never grants. Sec-Fetch-Site covers a
    host app that does grant it; browsers send that one over HTTPS and to loopback only.
    """
    if request.method in ("GET", "HEAD"):
        return
    headers = request.headers
    if headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
        raise Forbidden("the request comes from another site")
    if ("Origin" in headers or "Cookie" in headers) and "X-Mongobeat" not in headers:
        raise Forbidden("the request may come from another site: add the header X-Mongobeat: 1")
