# Three beats, a worker and the dashboard on the app in examples/demo.
#
#   docker compose up --build --detach
#   docker compose logs dashboard          # the sign-in link; open it at 127.0.0.1:8080
#   docker compose kill beat-1 beat-2      # ticks go on
#   docker compose exec worker celery mongobeat status
#
# MongoDB and Redis have no passwords here, so their ports are not published.
name: mongobeat

x-environment: &environment
  MONGOBEAT_URL: mongodb://mongo/shop
  CELERY_BROKER_URL: redis://redis/0

x-app: &app
  build: .
  init: true
  restart: unless-stopped
  environment: *environment
  depends_on:
    mongo: { condition: service_healthy }
    redis: { condition: service_healthy }

x-beat: &beat
  <<: *app
  command: celery -A shop beat -S celery_mongobeat.Scheduler --loglevel INFO
  environment:
    <<: *environment
    MONGOBEAT_HEARTBEAT_FILE: /tmp/heartbeat
  healthcheck:
    # Beat touches the file on every turn of its loop, during an outage too.
    test: find /tmp/heartbeat -mmin -1 | grep -q .
    interval: 10s
    start_period: 30s

services:
  mongo:
    image: mongo:8.0
    restart: unless-stopped
    volumes: ["mongo:/data/db"]
    healthcheck:
      test: ["CMD", "mongosh", "--quiet", "--eval", "db.adminCommand('ping')"]
      interval: 10s
      start_period: 30s

  redis:
    image: redis:8
    restart: unless-stopped
    command: redis-server --appendonly yes
    volumes: ["redis:/data"]
    healthcheck:
      test: redis-cli ping | grep -q PONG
      interval: 5s

  beat-1: *beat
  beat-2: *beat
  beat-3: *beat

  worker:
    <<: *app
    command: celery -A shop worker --concurrency 4 --loglevel INFO
    healthcheck:
      test: celery -A shop inspect ping --timeout 10 --destination "celery@$$(hostname)"
      interval: 30s
      start_period: 30s

  dashboard:
    <<: *app
    command: celery mongobeat serve --host 0.0.0.0 --port 8080
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      test: ["CMD", "python", "-c", "import socket; socket.create_connection(('127.0.0.1', 8080), 5)"]
      interval: 10s
      start_period: 30s

volumes:
  mongo:
  redis:
