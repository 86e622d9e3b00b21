"""A Celery beat scheduler that runs on every node and sends each tick once."""
