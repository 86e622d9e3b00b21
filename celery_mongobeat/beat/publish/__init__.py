"""Delivers messages to the app's broker, and says what became of each. One class for each kind of broker."""

from typing import Any

from ...runtime import Runtime
from .base import Broker, Delivery, Verdict
from .generic import GenericBroker
from .mongodb import MongoBroker
from .rabbitmq import RabbitBroker

__all__ = ["Broker", "Delivery", "Verdict", "open_broker"]


def open_broker(app: Any, runtime: Runtime) -> Broker:
    """The broker that the app publishes to. Nothing connects before `ready` or `deliver`."""
    connection = app.connection_for_write()
    driver = connection.transport.driver_type
    # Only the apps that use Redis or SQS have those client libraries, so their modules are imported late.
    if driver == "redis":
        from .redis import RedisBroker, SentinelBroker

        has_sentinels = "sentinel_kwargs" in connection.transport.Channel.from_transport_options
        return SentinelBroker(app, runtime) if has_sentinels else RedisBroker(app, runtime)
    if driver == "amqp" and connection.transport.driver_name == "py-amqp":
        return RabbitBroker(app, runtime)
    if driver == "mongodb":
        return MongoBroker(app, runtime)
    if driver == "sqs":
        from .sqs import SqsBroker

        return SqsBroker(app, runtime)
    return GenericBroker(app, runtime)
