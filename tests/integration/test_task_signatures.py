"""A client that has the app refuses arguments that a task would refuse at each run."""

import pytest
from celery import Celery, Task, shared_task

from celery_mongobeat import Client, InvalidJob


class Supplying(Task):
    def apply_async(self, args=(), kwargs=None, **options):
        return super().apply_async((1, *args), kwargs, **options)


@pytest.mark.filterwarnings("error:Task name .(celery|signatures)")
def test_arguments_must_fit_a_known_task_and_the_app_is_not_finalized_for_it(mongo_url):
    app = Celery("signatures", set_as_current=False)

    @app.task(name="signatures.send", bind=True)
    def send(self, customer, format="pdf"): ...

    @app.task(name="signatures.supplied", base=Supplying)
    def supplied(customer): ...

    @shared_task(name="signatures.shared")
    def shared(customer): ...

    with Client(app, url=mongo_url, timeout=30) as client:
        with pytest.raises(InvalidJob, match=r"args: they do not fit signatures\.send: .*'customer'"):
            client.register("job", "signatures.send", "1h")
        with pytest.raises(InvalidJob, match="do not fit"):
            client.register("job", "signatures.shared", "1h", args=[1, 2])
        client.register("job", "signatures.send", "1h", args=[42])
        with pytest.raises(InvalidJob, match=r"kwargs: .*'fromat'"):
            client.update("job", kwargs={"fromat": "csv"})
        tasks = ("signatures.send", "signatures.supplied", "of.another.service")
        result = client.register_many({"name": task, "task": task, "schedule": "1h"} for task in tasks)
        assert (result.created, list(result.failures), client.job("job").kwargs) == (
            2,
            ["signatures.send"],
            {},
        )
    assert not app.finalized
    app.finalize()
