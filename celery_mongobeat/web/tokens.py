"""Verifies JSON Web Tokens with the one configured key and algorithm."""

from typing import Any

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from ..errors import ConfigError
from .callers import ADMIN, ROLES, Caller
from .settings import WebSettings

SECRET_BYTES = 32  # The size of the hash.

# The first that fits. The library's own messages may quote the token.
_CAUSES = {
    jwt.ExpiredSignatureError: "has expired",
    jwt.ImmatureSignatureError: "is not valid yet",
    jwt.InvalidAlgorithmError: "is not signed with mongobeat_jwt_algorithm",
    jwt.InvalidSignatureError: "is not signed with mongobeat_jwt_key",
    jwt.InvalidAudienceError: "has an audience other than mongobeat_jwt_audience",
    jwt.InvalidIssuerError: "has an issuer other than mongobeat_jwt_issuer",
    jwt.MissingRequiredClaimError: "lacks the audience or the issuer",
}


class BadToken(Exception):
    """The message says why, and holds nothing of the token."""


class Tokens:
    def __init__(self, settings: WebSettings) -> None:
        self._settings = settings
        self._key = _load_key(settings)

    def caller(self, token: str) -> Caller | None:
        """With the highest of the token's roles. None if it has none of ours."""
        settings = self._settings
        try:
            claims = jwt.decode(
                token,
                self._key,
                algorithms=[settings.algorithm],
                audience=settings.audience,
                issuer=settings.issuer,
                # None of these grants anything, and a numeric user id or a fast clock is common.
                options={"verify_sub": False, "verify_jti": False, "verify_iat": False},
            )
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError) as error:
            cause = next((text for kind, text in _CAUSES.items() if isinstance(error, kind)), "is malformed")
            raise BadToken(f"the token {cause}") from None
        listed = [each if isinstance(each, list) else [each] for each in map(claims.get, ("roles", "role"))]
        role = next((role for role in ROLES if any(role in roles for roles in listed)), None)
        subject = claims.get("sub")
        return Caller.named(str(subject) if type(subject) in (str, int) else "", role) if role else None


def admin_token(settings: WebSettings) -> str:
    """For a key that `serve` has made up. It is good for as long as that key is."""
    claims = {"roles": [ADMIN], "aud": settings.audience, "iss": settings.issuer}
    return jwt.encode({name: value for name, value in claims.items() if value}, _load_key(settings), "HS256")


def _load_key(settings: WebSettings) -> Any:
    """A key that can never verify a token is refused now, and not at every request."""
    if not settings.key:
        raise ConfigError(
            "mongobeat_jwt_key is not set, and the routes are never open: "
            "set it or MONGOBEAT_JWT_KEY, or pass create_app an authorize function"
        )
    try:
        key = jwt.get_algorithm_by_name(settings.algorithm).prepare_key(settings.key)
    except (jwt.PyJWTError, ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    fits, wanted = {
        "HS256": (isinstance(key, bytes), "a shared secret; for a public key set mongobeat_jwt_algorithm"),
        "RS256": (isinstance(key, rsa.RSAPublicKey), "the text of an RSA public key, in PEM"),
        "ES256": (
            isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1),
            "the text of a P-256 public key, in PEM",
        ),
    }[settings.algorithm]
    if not fits:
        raise ConfigError(f"mongobeat_jwt_key is invalid: {settings.algorithm} needs {wanted}")
    if isinstance(key, bytes) and len(key) < SECRET_BYTES:
        raise ConfigError(
            f"mongobeat_jwt_key is too easy to guess: HS256 needs {SECRET_BYTES} random bytes or more. "
            f"Make a key with: python -c 'import secrets; print(secrets.token_hex({SECRET_BYTES}))'"
        )
    return key
