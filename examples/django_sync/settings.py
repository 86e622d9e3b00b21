"""The least that the example needs. MONGOBEAT_URL comes from the environment."""

import os

INSTALLED_APPS = ["reports"]
DATABASES = {
    "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": os.environ.get("REPORTS_DB", "reports.db")}
}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
USE_TZ = True
