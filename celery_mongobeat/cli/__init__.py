"""`celery mongobeat`. Every `celery` command imports this module, so it imports little."""

import click


@click.group()
def mongobeat() -> None:
    """Inspect and operate the jobs of the mongobeat scheduler."""
