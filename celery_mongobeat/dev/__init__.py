"""A private MongoDB, and the processes that `celery mongobeat dev` runs on it.

The pytest fixture and the project's own harness start their servers with the same code.
"""
