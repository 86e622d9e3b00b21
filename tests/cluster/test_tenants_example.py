"""examples/tenants, started as its docstring says, and used through its pages."""

import html
import re
from datetime import UTC, datetime, timedelta
from http.cookiejar import CookieJar
from pathlib import Path
from shutil import copytree
from urllib.error import URLError
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

from celery_mongobeat import Client
from harness import wait_for
from harness.ports import Port

EXAMPLE = Path(__file__).parents[2] / "examples" / "tenants"
THURSDAYS = "DTSTART:20260101T080000 RRULE:FREQ=WEEKLY;INTERVAL=2;BYDAY=TH"


class Browser:
    def __init__(self, port):
        self._site = f"http://127.0.0.1:{port}"
        self._opener = build_opener(ProxyHandler({}), HTTPCookieProcessor(CookieJar()))
        self._fields = {}

    def open(self, path, data=None):
        with self._opener.open(self._site + path, data, timeout=30) as response:
            page = response.read().decode()
        self._fields = dict(re.findall(r'<input type="\w+" name="(\w+)" value="([^"]*)"', page))
        self._fields["if_excluded"] = "".join(re.findall(r'<option value="(\w+)" selected', page))
        return html.unescape(page)

    def submit(self, path, **typed):
        return self.open(path, urlencode(self._fields | typed).encode())

    def is_up(self):
        try:
            return self.open("/")
        except (URLError, ConnectionError):
            return False


def test_a_customer_previews_saves_is_suspended_and_restored(cluster, mongo_url, redis_url):
    cluster.env.update(MONGOBEAT_URL=mongo_url, CELERY_BROKER_URL=redis_url)
    copytree(EXAMPLE, cluster.folder, dirs_exist_ok=True)
    port = Port()
    cluster.python("manage.py", "runserver", "--noreload", f"127.0.0.1:{port.number}")
    cluster.beat(app="reports.tasks")
    worker = cluster.worker(app="reports.tasks")
    customer, colleague = Browser(port.number), Browser(port.number)
    wait_for(customer.is_up, what="the site")
    port.release()

    with Client(url=mongo_url, timeout=30) as client:
        assert "Monday" in customer.submit("/", customer="acme")
        colleague.open("/acme/")

        refused = customer.submit("/acme/", timezone="Europe/Berln", save="")
        assert re.search(r"did you mean 'Europe/Berlin'.{0,200}name=\"timezone\"", refused, re.DOTALL)
        assert 'role="alert"' in customer.submit("/acme/", timezone="europe/berlin", schedule="0 9 13 * fri")
        previewed = customer.submit("/acme/", schedule=THURSDAYS, exclude="2026-01-15", if_excluded="later")
        assert re.search(r"<h2>Every 2 weeks.*Thursday", previewed)
        assert len(re.findall(r"<li>(?:Thursday|Friday) .*?, 08:00</li>", previewed)) == 5
        assert client.job("report/acme").schedule == "0 8 * * mon"

        customer.submit("/acme/", save="")
        saved = client.job("report/acme")
        assert (saved.schedule, saved.timezone, saved.exclude) == (
            THURSDAYS,
            "Europe/Berlin",
            ("2026-01-15",),
        )
        assert saved.words in customer.submit("/acme/", save="")
        assert "Someone else has changed" in colleague.submit("/acme/", schedule="@daily", save="")
        assert client.job("report/acme").version == saved.version

        start = datetime(2026, 1, 2, tzinfo=UTC)
        assert client.backfill("report/acme", start, start + timedelta(days=20)) == 1
        worker.wait_for_log("Report for acme, from 2026-01-01 07:00:00+00:00 to 2026-01-16 07:00:00+00:00")

        assert "Paused: account suspended" in customer.submit("/acme/suspend")
        customer.submit("/acme/", schedule="200ms", exclude="", save="")
        assert "(paused)" in colleague.open("/")
        assert "Paused" not in customer.submit("/acme/restore")
        wait_for(lambda: worker.log().count("Report for acme") >= 3, what="reports on the saved schedule")
