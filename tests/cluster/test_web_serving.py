"""`serve`, the recipes of docs/web.md under real servers, and the wheel."""

# ruff: noqa: F811

import json
import re
import subprocess
import sys
import threading
import urllib.error
import urllib.request
import zipfile
from contextlib import ExitStack

import jwt
import pytest
from playwright.sync_api import expect
from werkzeug.exceptions import NotFound
from werkzeug.middleware.http_proxy import ProxyMiddleware
from werkzeug.serving import make_server

from celery_mongobeat import Client
from harness import Port
from harness.binaries import ROOT
from tests.browsing import browser, page  # noqa: F401

KEY = "k" * 32
CELERY = """
from celery import Celery

celery_app = Celery("shop")
"""
# For each recipe: the service that it is added to, and the command that serves it.
HOSTS = {
    "Flask": (
        """
from flask import Flask, session

flask_app = Flask(__name__)
flask_app.secret_key = "secret"

@flask_app.get("/login/<role>")
def login(role):
    session["role"] = role
    return {}
""",
        "waitress --listen 127.0.0.1:{port} recipe:flask_app",
    ),
    "Django": (
        """
import django
from django.conf import settings
from django.contrib import auth
from django.core.management import call_command
from django.http import HttpResponseRedirect, JsonResponse
from django.urls import path

settings.configure(
    SECRET_KEY="secret",
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    INSTALLED_APPS=[f"django.contrib.{name}" for name in ("auth", "contenttypes", "sessions")],
    MIDDLEWARE=["django.contrib.sessions.middleware.SessionMiddleware"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.sqlite3"}},
)
django.setup()
call_command("migrate", verbosity=0)

def login(request, role):
    from django.contrib.contenttypes.models import ContentType

    user = auth.get_user_model().objects.create(username=role, is_staff=True)
    if codename := {"admin": "change_jobs", "viewer": "view_jobs"}.get(role):
        model, _ = ContentType.objects.get_or_create(app_label="shop", model="order")
        user.user_permissions.create(codename=codename, content_type=model)
    auth.login(request, user)
    return JsonResponse({})

def login_page(request):
    login(request, "admin")
    return HttpResponseRedirect(request.GET["next"])

urlpatterns = [path("login/<role>", login), path("accounts/login/", login_page)]
""",
        "gunicorn --bind 127.0.0.1:{port} --threads 4 recipe:application",
    ),
    "FastAPI": (
        """
from fastapi import FastAPI

api = FastAPI()
""",
        "uvicorn --port {port} recipe:api",
    ),
}


def fetch(opener, url, method="GET", **headers):
    try:
        response = opener.open(urllib.request.Request(url, headers=headers, method=method), timeout=60)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.read().decode(), response.url


def visitor():
    return urllib.request.build_opener(urllib.request.HTTPCookieProcessor())


def start_recipe(cluster, mongo_url, framework, prefix=""):
    """Returns the site's address. `prefix` is what a proxy puts before its paths."""
    manual = (ROOT / "docs" / "web.md").read_text()
    service, command = HOSTS[framework]
    cluster.write_app(CELERY + service, "shop")
    recipe = re.search(rf"### {framework}.*?```python\n(.*?)```", manual, re.S)[1]
    cluster.write_app(
        recipe.replace('"/accounts/login/?next=', f'"{prefix}/accounts/login/?next={prefix}'), "recipe"
    )
    port = Port()
    env = {"MONGOBEAT_URL": mongo_url} | ({"MONGOBEAT_JWT_KEY": KEY} if framework == "FastAPI" else {})
    site = f"http://127.0.0.1:{port}"
    cluster.python("-m", *command.format(port=port).split(), env=env).wait_for_log(site)
    return site


@pytest.mark.parametrize("framework", HOSTS)
def test_documented_recipe_works_under_its_prefix(cluster, mongo_url, framework):
    site = start_recipe(cluster, mongo_url, framework)

    def signed_in(role):
        opener = visitor()
        if framework == "FastAPI":
            fetch(
                opener,
                f"{site}/cron/_session",
                "POST",
                Authorization=f"Bearer {jwt.encode({'role': role}, KEY)}",
            )
        else:
            assert fetch(opener, f"{site}/login/{role}")[0] == 200
        return opener

    admin = signed_in("admin")
    code, page, address = fetch(admin, f"{site}/cron")
    assert (code, address) == (200, f"{site}/cron/")
    assert [fetch(admin, address + file)[0] for file in re.findall(r'(?:href|src)="(.*?)"', page)] == [
        200
    ] * 3

    with Client(url=mongo_url) as client:
        client.register("a b/夜", "shop.task", "@yearly")
        job = f"{site}/cron/api/cron/a%20b%2F%E5%A4%9C"
        for stranger in (visitor(), signed_in("customer")):
            assert fetch(stranger, job)[0] == (401 if framework == "FastAPI" else 403)
        assert fetch(admin, f"{job}/pause", "POST")[0] == 403
        assert fetch(admin, f"{job}/pause", "POST", **{"X-Mongobeat": "1"})[0] == 200
        assert json.loads(fetch(admin, job)[1])["state"] == client.job("a b/夜").state == "paused"
        if framework == "Django":
            viewer = signed_in("viewer")
            assert fetch(viewer, job)[0] == 200
            assert fetch(viewer, f"{job}/resume", "POST", **{"X-Mongobeat": "1"})[0] == 403
            assert client.job("a b/夜").pauses[0].by == "admin"
    assert 'mongobeat_jobs{state="paused"} 1.0' in fetch(admin, f"{site}/cron/metrics")[1]


def test_django_behind_a_proxy_with_a_prefix_leads_to_its_login_and_back(page, cluster, mongo_url):
    site, port = start_recipe(cluster, mongo_url, "Django", "/ops"), Port()
    proxy = ProxyMiddleware(NotFound(), {"/ops/": {"target": site, "remove_prefix": True}}, timeout=60)
    server = make_server("127.0.0.1", port.number, proxy, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with Client(url=mongo_url) as client, ExitStack() as stack:
        stack.callback(server.shutdown)
        client.register("a", "shop.task", "@yearly")
        page.goto(f"http://127.0.0.1:{port}/ops/cron")
        page.get_by_role("link", name="Sign in").click()
        page.locator(".jobs").get_by_role("link", name="a", exact=True).click()
        page.get_by_role("button", name="Pause", exact=True).click()
        page.get_by_role("button", name="Pause the job").click()
        expect(page.get_by_role("status")).to_have_text("The job is paused.")
        assert page.url == f"http://127.0.0.1:{port}/ops/cron/#job=a"
        assert client.job("a").pauses[0].by == "admin"


def test_serve_prints_a_link_that_signing_out_ends_refuses_a_taken_port_and_ends_on_sigterm(
    cluster, mongo_url
):
    port = Port()
    cluster.env.update(MONGOBEAT_URL=mongo_url, MONGOBEAT_JWT_AUDIENCE="cron", MONGOBEAT_STATUS_PATH="/jobs")
    server = cluster.celery("mongobeat", "serve", "--port", str(port))
    server.wait_for_log("Metrics:")
    token = re.search(rf"http://127.0.0.1:{port}/#token=(\S+)", server.log())[1]
    assert fetch(visitor(), f"http://127.0.0.1:{port}/jobs")[0] == 401
    assert fetch(visitor(), f"http://127.0.0.1:{port}/jobs", Authorization=f"Bearer {token}")[0] == 200

    def sign_out(token):
        return fetch(
            visitor(), f"http://127.0.0.1:{port}/_session", "DELETE", Authorization=f"Bearer {token}"
        )

    assert "linkEnded" not in sign_out("a-stranger")[1]
    assert "linkEnded" in sign_out(token)[1]
    assert "linkEnded" not in sign_out(token)[1]
    codes = [
        fetch(visitor(), f"http://127.0.0.1:{port}/jobs", Authorization=f"Bearer {each}")[0]
        for each in re.findall(r"Dashboard: \S+#token=(\S+)", server.log())
    ]
    assert codes == [401, 200]

    second = cluster.mongobeat("serve", "--port", str(port))
    assert (second.returncode, second.stdout) == (1, "")
    assert "Try another --host or --port" in second.stderr
    assert server.terminate() == 0
    assert "Traceback" not in server.log()


def test_serve_without_the_extra_says_what_to_install(cluster, mongo_url):
    cluster.write_app("import sys; sys.modules['flask'] = None", "sitecustomize")
    result = cluster.mongobeat("serve", "--url", mongo_url)
    assert result.returncode == 1
    assert re.fullmatch(r"Error: flask is missing: .*\[web\].*pip install flask .*\n", result.stderr)


def test_wheel_has_the_dashboard_files(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    static = {str(file.relative_to(ROOT)) for file in (ROOT / "celery_mongobeat/web/static").iterdir()}
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert set() < static <= set(wheel.namelist())
