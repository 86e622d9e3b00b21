"""The package as users install it, away from the checkout."""

import subprocess
import sys
import zipfile
from pathlib import Path

from harness import drain, wait_for

ROOT = Path(__file__).parents[2]
APP = """
    from celery import Celery
    import celery_mongobeat

    print("Loaded from", celery_mongobeat.__file__)
    app = Celery("app")
    app.conf.beat_schedule = {"ping": {"task": "app.ping", "schedule": "100ms"}}
"""


def test_the_wheel_has_every_file_and_sends_ticks(cluster, mongo_url, tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("mongobeat-*.whl")
    site = tmp_path / "site"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    source = (path for path in (ROOT / "celery_mongobeat").rglob("*.*") if path.suffix != ".pyc")
    assert packed == {str(path.relative_to(ROOT)) for path in source}

    cluster.env.update(PYTHONPATH=str(site), CELERY_BROKER_URL=mongo_url)
    cluster.write_app(APP)
    beat = cluster.beat()
    beat.wait_for_log("Sending due task ping")
    assert f"Loaded from {site}" in beat.log()
    assert wait_for(lambda: drain(mongo_url))[0].headers["mongobeat_job"] == "ping"
