"""Who gets past the gate. No MongoDB: a request that is refused must never need it."""

import base64
import hashlib
import hmac
import json

import jwt
import pytest
from celery import Celery
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from werkzeug.test import Client

from celery_mongobeat import ConfigError
from celery_mongobeat.web import create_app
from celery_mongobeat.web.settings import load_web_settings
from harness import Port

KEY = "k" * 64
ADMIN = {"roles": ["admin"], "aud": "cron", "iss": "https://id.example"}
ROUTES = [
    ("GET", "/api/cron"),
    ("GET", "/api/cron/"),
    ("HEAD", "/api/cron"),
    ("OPTIONS", "/api/cron"),
    ("GET", "/api/cron/job"),
    ("POST", "/api/cron/job/run-now"),
    ("POST", "/api/cron/job/pause"),
    ("POST", "/api/cron/job/resume"),
    ("POST", "/api/cron/pause"),
    ("PUT", "/api/cron/job"),
    ("PATCH", "/api/cron/job"),
    ("DELETE", "/api/cron/job"),
    ("GET", "/metrics"),
    ("GET", "/_data/failures"),
    ("GET", "/_data/timeline"),
    ("GET", "/_data/latest-failures"),
    ("GET", "/_data/form?name=job"),
    ("PUT", "/_data/job?name=job"),
    ("POST", "/api/cron/job/override"),
    ("POST", "/_data/override-form?name=job"),
    ("POST", "/_data/preview"),
    ("GET", "/_data/cluster"),
    ("GET", "/_data/census"),
    ("GET", "/_data/jobs"),
    ("GET", "/_data/job?name=job"),
    ("POST", "/_data/pause?name=job"),
    ("POST", "/_session"),
]
CHANGES = [
    route for route in ROUTES if route[0] not in ("GET", "HEAD", "OPTIONS") and route[1] != "/_session"
]
PRIVATE_KEYS = {
    "RS256": rsa.generate_private_key(65537, 2048),
    "ES256": ec.generate_private_key(ec.SECP256R1()),
}


def public_pem(private):
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    return private.public_key().public_bytes(serialization.Encoding.PEM, form).decode()


def token(key=KEY, algorithm="HS256", **claims):
    return jwt.encode({k: v for k, v in (ADMIN | claims).items() if v is not None}, key, algorithm)


def segment(value):
    return base64.urlsafe_b64encode(value).rstrip(b"=").decode()


BAD_TOKENS = {
    "missing": ("", 401),
    "not a token": ("hello", 401),
    "not ASCII": ("é.é.é", 401),
    "cut short": (token()[:-4], 401),
    "expired": (token(exp=1), 401),
    "not valid yet": (token(nbf=2**33), 401),
    "expiry of the wrong type": (token(exp=[1]), 401),
    "unsigned": (token(None, "none"), 401),
    "signature removed": (token().rpartition(".")[0] + ".", 401),
    "another key": (token("x" * 64), 401),
    "another algorithm": (token(algorithm="HS512"), 401),
    "claims changed": (token().rpartition(".")[0] + "." + token(roles=[]).rpartition(".")[2], 401),
    "another audience": (token(aud="shop"), 401),
    "no audience": (token(aud=None), 401),
    "part of the issuer": (token(iss="https://id"), 401),
    "no issuer": (token(iss=None), 401),
    "no role": (token(roles=None), 403),
    "another role": (token(roles=["user"], role="user"), 403),
    "role that contains admin": (token(roles="not-admin", role="administrator"), 403),
    "roles of the wrong type": (token(roles={"admin": False}, role=[["admin"]]), 403),
}


@pytest.fixture(scope="module")
def make():
    port = Port()  # Ours, and nothing listens on it.

    def make(authorize=None, login_url=None, **settings):
        app = Celery(set_as_current=False)
        defaults = {"jwt_key": KEY, "jwt_audience": ADMIN["aud"], "jwt_issuer": ADMIN["iss"]}
        app.conf.update({f"mongobeat_{name}": value for name, value in (defaults | settings).items()})
        return Client(
            create_app(app, url=f"mongodb://127.0.0.1:{port}/x", authorize=authorize, login_url=login_url)
        )

    yield make
    port.release()


def sign_in(web, token, **headers):
    return web.post("/_session", headers={"Authorization": f"Bearer {token}", "X-Mongobeat": "1", **headers})


def test_every_route_but_the_page_itself_is_in_the_table(make):
    urls = make().application.url_map
    tried = {urls.bind("").match(path.partition("?")[0], method)[0] for method, path in ROUTES}
    assert {rule.endpoint for rule in urls.iter_rules()} - tried == {
        "page.index",
        "page.static",
        "health.health",
    }


@pytest.mark.parametrize("kind", BAD_TOKENS)
def test_bad_token_is_refused_on_every_route_as_header_and_as_cookie(make, kind):
    bad, code = BAD_TOKENS[kind]
    web = make()
    cookie = sign_in(web, token()).headers["Set-Cookie"].partition("=")[0]
    web = Client(web.application, use_cookies=False)
    for method, path in ROUTES:
        ways = [{"Authorization": f"Bearer {bad}"}, {"Cookie": f"{cookie}={bad}"}]
        for headers in ways[:1] if path == "/_session" else ways:
            response = web.open(path, method=method, headers=headers | {"X-Mongobeat": "1"})
            assert response.status_code == code, (method, path, headers)
            assert ("WWW-Authenticate" in response.headers) == (code == 401)
            assert "Set-Cookie" not in response.headers
            assert method == "HEAD" or response.json["ok"] is False


def test_metrics_role_opens_no_other_route(make):
    web, headers = make(), {"Authorization": f"Bearer {token(roles=['metrics'])}"}
    for method, path in ROUTES:
        if path != "/metrics":
            assert web.open(path, method=method, headers=headers).status_code == 403, path


def test_viewer_signs_in_and_changes_nothing(make):
    by_token, by_host = make(editable_tasks="*"), make(lambda request: ("ann", "viewer"), editable_tasks="*")
    assert sign_in(by_token, token(roles=["viewer", "metrics"])).status_code == 200
    for web in (by_token, by_host):
        for method, path in CHANGES:
            response = web.open(path, method=method, headers={"X-Mongobeat": "1"})
            assert (response.status_code, "role" in response.json["error"]) == (403, True), path


@pytest.mark.parametrize(
    "value", [["a.*", "b.x"], ("a.*, b.x",), " a.* ,\r\n b.x, ", "a.* b.x", '["a.*", "b.x"]', "['a.*','b.x']"]
)
def test_editable_tasks_are_read_however_they_are_typed(value):
    app = Celery(set_as_current=False)
    app.conf.mongobeat_editable_tasks = value
    assert load_web_settings(app).editable_tasks == ("a.*", "b.x")


@pytest.mark.parametrize("value", [True, [1], {"a": 1}])
def test_editable_tasks_of_another_type_are_refused(make, value):
    with pytest.raises(ConfigError, match="mongobeat_editable_tasks"):
        make(editable_tasks=value)


def test_token_in_the_query_is_not_taken(make):
    assert make().get("/api/cron", query_string={"token": token()}).status_code == 401


@pytest.mark.parametrize(
    "claims",
    [
        {"roles": ["user", "admin"]},
        {"roles": None, "role": "admin"},
        {"sub": 42, "iat": 2**33, "exp": 2**33},
        {"aud": ["shop", "cron"]},
    ],
)
def test_good_token_signs_in(make, claims):
    assert sign_in(make(), token(**claims)).status_code == 200


def test_scheme_may_be_in_any_case_and_spacing(make):
    assert make().post("/_session", headers={"Authorization": f" bearer  {token()} "}).status_code == 200


def test_token_for_some_audience_is_refused_when_none_is_set(make):
    web = make(jwt_audience=None, jwt_issuer=None)
    assert sign_in(web, token(aud=None)).status_code == 200
    assert "mongobeat_jwt_audience" in sign_in(web, token()).json["error"]


@pytest.mark.parametrize("algorithm", PRIVATE_KEYS)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\\n"])
def test_public_key_verifies_its_own_algorithm_alone(make, algorithm, line_end):
    pem = public_pem(PRIVATE_KEYS[algorithm])
    web = make(jwt_key=pem.replace("\n", line_end), jwt_algorithm=algorithm.lower())
    for name, private in PRIVATE_KEYS.items():
        assert sign_in(web, token(private, name)).status_code == (200 if name == algorithm else 401)
    # Anyone has the public key, so it must not pass for a shared secret.
    body = segment(b'{"alg":"HS256"}') + "." + segment(json.dumps(ADMIN).encode())
    for secret in (pem, pem.strip()):
        signature = segment(hmac.digest(secret.encode(), body.encode(), hashlib.sha256))
        assert sign_in(web, f"{body}.{signature}").status_code == 401


PRIVATE_PEM = PRIVATE_KEYS["RS256"].private_bytes(
    serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
)


@pytest.mark.parametrize(
    ("key", "algorithm", "message"),
    [
        (None, "HS256", "mongobeat_jwt_key is not set"),
        ("  ", "HS256", "mongobeat_jwt_key is not set"),
        (b"", "HS256", "mongobeat_jwt_key is not set"),
        (12345, "HS256", "use a string"),
        (KEY, "none", "use one of HS256, RS256, ES256"),
        (KEY, "RS256", "RSA public key"),
        (PRIVATE_PEM, "RS256", "RSA public key"),
        (public_pem(PRIVATE_KEYS["RS256"]), "HS256", "set mongobeat_jwt_algorithm"),
        (public_pem(PRIVATE_KEYS["RS256"]), "ES256", "P-256"),
        (public_pem(PRIVATE_KEYS["ES256"]), "RS256", "RSA public key"),
        (public_pem(ec.generate_private_key(ec.SECP384R1())), "ES256", "P-256"),
    ],
    ids=range(11),
)
def test_key_that_cannot_work_is_refused_at_the_start(make, key, algorithm, message):
    with pytest.raises(ConfigError, match=message) as caught:
        make(jwt_key=key, jwt_algorithm=algorithm)
    assert KEY not in str(caught.value)


def test_secret_of_under_32_bytes_is_refused(make):
    with pytest.raises(ConfigError, match=r"32 random bytes.*token_hex") as caught:
        make(jwt_key="hunter2".ljust(31, "!"))
    assert "hunter2" not in str(caught.value)
    assert sign_in(make(jwt_key="é" * 16), token("é" * 16)).status_code == 200


def test_environment_wins_over_the_app(make, monkeypatch):
    monkeypatch.setenv("MONGOBEAT_JWT_KEY", "e" * 64 + "\n")
    web = make()
    assert [sign_in(web, each).status_code for each in (token(), token("e" * 64))] == [401, 200]


def test_cookie_is_hidden_from_scripts_and_other_sites(make):
    web = make()
    flags = set(sign_in(web, token()).headers["Set-Cookie"].split("; ")[1:])
    assert flags == {"HttpOnly", "SameSite=Strict"}
    assert "; Secure" in sign_in(web, token(), Origin="https://localhost").headers["Set-Cookie"]


def test_token_too_long_for_a_cookie_says_so(make):
    assert "too many for a cookie" in sign_in(make(), token(padding="x" * 4000)).json["error"]


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Origin": "http://elsewhere.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "X-Mongobeat": "1"},
        {"Sec-Fetch-Site": "same-site", "X-Mongobeat": "1"},
    ],
)
def test_cookie_alone_changes_nothing(make, headers):
    by_token, by_host = make(), make(authorize=lambda request: "session" in request.cookies)
    sign_in(by_token, token())
    by_host.set_cookie("session", "1")
    for web in (by_token, by_host):
        for method, path in CHANGES:
            response = web.open(path, method=method, headers=headers)
            assert (response.status_code, "another site" in response.json["error"]) == (403, True)
    assert by_token.delete("/_session", headers=headers).status_code == 403


def test_no_answer_grants_cors(make):
    headers = {"Origin": "http://elsewhere.example", "Access-Control-Request-Method": "POST"}
    for _, path in ROUTES:
        assert "Access-Control-Allow-Origin" not in make().options(path, headers=headers).headers


@pytest.mark.parametrize(
    "answer",
    [
        False,
        None,
        "redirect to login",
        1,
        "admin",
        ("ann",),
        ("ann", "root"),
        ("ann", True),
        (None, "admin"),
        (" ", "admin"),
        ["ann", "admin"],
        ("ann", "admin", 1),
        ("Sign in", 302),
    ],
    ids=repr,
)
def test_authorize_allows_by_true_or_name_and_role_alone_and_tokens_do_not_count(make, answer):
    web = make(authorize=lambda request: answer)
    for method, path in ROUTES:
        response = web.open(path, method=method, headers={"Authorization": f"Bearer {token()}"})
        assert response.status_code == (404 if path == "/_session" else 403)


def test_authorize_that_raises_lets_nobody_in_and_tells_nothing(make):
    response = make(authorize=lambda request: {}["a secret"]).get("/api/cron")
    assert (response.status_code, response.json["ok"]) == (500, False)
    assert "a secret" not in response.text


def test_refusal_by_the_host_names_its_login_page(make):
    web = make(authorize=lambda request: False, login_url="/login?next=/cron/")
    assert web.get("/_data/cluster").json["loginUrl"] == "/login?next=/cron/"
    for how in ({"login_url": "/login"}, {"login_url": "javascript:alert(1)", "authorize": bool}):
        with pytest.raises(ConfigError, match="login_url"):
            make(**how)


def test_async_authorize_is_refused(make):
    async def authorize(request):
        return True

    with pytest.raises(ConfigError, match="plain function"):
        make(authorize=authorize)


@pytest.mark.parametrize("path", ["/ops/jobs", "ops/jobs/", " /ops/jobs "])
def test_status_path_moves_the_routes(make, path):
    web = make(status_path=path)
    assert [web.get(each).status_code for each in ("/ops/jobs", "/api/cron")] == [401, 404]


@pytest.mark.parametrize("in_environment", [False, True])
def test_empty_status_path_leaves_only_the_metrics(make, monkeypatch, in_environment):
    if in_environment:
        monkeypatch.setenv("MONGOBEAT_STATUS_PATH", "")
    web = make(status_path="/api/cron" if in_environment else "")
    for method, path in [*ROUTES, ("GET", "/")]:
        assert web.open(path, method=method).status_code == (401 if path == "/metrics" else 404)


@pytest.mark.parametrize("path", ["/", "/metrics", "/_data", "/a/<b>", "/a//b", "/../a", "http://x/a", 5])
def test_status_path_that_cannot_work_is_refused(make, path):
    with pytest.raises(ConfigError, match="mongobeat_status_path"):
        make(status_path=path)


@pytest.mark.parametrize("path", ["/", "/_static/main.js", "/api/cron", "/nowhere"])
def test_every_answer_has_the_content_security_policy(make, path):
    with make().get(path) as response:
        policy = response.headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'")
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
