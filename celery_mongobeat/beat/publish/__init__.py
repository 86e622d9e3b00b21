"""Delivers messages to the app's broker, and says what became of each. One class for each kind of broker."""

from typing import Any

from ...celery_compat.transports import has_tested_internals
from ...runtime import Runtime
from .base import Publisher, PublishResult, PublishStatus
from .delivery import Delivery
from .generic import GenericPublisher
from .mongodb import MongoPublisher
from .rabbitmq import RabbitPublisher

__all__ = ["PublishResult", "PublishStatus", "Publisher", "find_delivery", "open_publisher"]


def open_publisher(app: Any, runtime: Runtime) -> Publisher:
    """The broker that the app publishes to. Nothing connects before `ready` or `deliver`."""
    transport = app.connection_for_write().transport
    driver = transport.driver_type if has_tested_internals(transport) else None
    # Only the apps that use Redis or SQS have those client libraries, so their modules are imported late.
    if driver == "redis":
        from .redis import RedisPublisher, SentinelPublisher

        has_sentinels = "sentinel_kwargs" in transport.Channel.from_transport_options
        return SentinelPublisher(app, runtime) if has_sentinels else RedisPublisher(app, runtime)
    if driver == "amqp":
        return RabbitPublisher(app, runtime)
    if driver == "mongodb":
        return MongoPublisher(app, runtime)
    if driver == "sqs":
        from .sqs import SqsPublisher

        return SqsPublisher(app, runtime)
    return GenericPublisher(app, runtime)


def find_delivery(app: Any, runtime: Runtime) -> Delivery:
    """Ask the broker what it allows. If it does not answer in seconds, assume the best of its kind."""
    publisher = open_publisher(app, runtime)
    if publisher.delivery is Delivery.EXACTLY_ONE and publisher.ready():
        publisher.end_sessions()
    publisher.close()
    return publisher.delivery
