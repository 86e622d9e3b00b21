# The image of docker-compose.yml: mongobeat with its dashboard, and the app in examples/demo.
FROM python:3.11-slim

ENV PYTHONUNBUFFERED=1

COPY pyproject.toml README.md pytest_mongobeat.py /src/
COPY celery_mongobeat /src/celery_mongobeat
# kombu 5.7's Redis transport imports packaging without requiring it.
RUN pip install --no-cache-dir "/src[web]" "celery[redis]" packaging \
    && useradd --uid 10001 --create-home shop

USER 10001
WORKDIR /home/shop
COPY examples/demo/shop.py ./
CMD ["celery", "-A", "shop", "beat", "-S", "celery_mongobeat.Scheduler", "--loglevel", "INFO"]
