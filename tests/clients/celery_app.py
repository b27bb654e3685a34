"""A Celery application. Its settings are those that docs/clients.md gives, and a second queue."""

import sys
import time

from celery import Celery
from kombu import Exchange, Queue

RETRY_DELAY_S = 1


def make_app(address, name, queue_type):
    host, port = address
    exchange = Exchange(name, type="topic")

    def queue(name, **arguments):
        arguments["x-queue-type"] = queue_type
        return Queue(name, exchange, routing_key=name, queue_arguments=arguments)

    # A quorum queue has two priorities without being asked.
    priorities = {"x-max-priority": 9} if queue_type == "classic" else {}
    app = Celery(name, set_as_current=False)
    app.conf.update(
        broker_url=f"amqp://guest:guest@{host}:{port}//",
        broker_transport_options={"confirm_publish": True},
        result_backend="rpc://",
        task_queues=[queue(name), queue(f"{name}-ranked", **priorities)],
        task_default_queue=name,
        task_default_exchange=name,
        task_default_exchange_type="topic",
        task_default_routing_key=name,
        task_acks_late=True,
        control_exchange=name,
    )

    @app.task(name="add", shared=False)
    def add(left, right):
        return left + right

    @app.task(name="tell_time", shared=False)
    def tell_time():
        return time.time()

    @app.task(name="fail_twice", bind=True, shared=False)
    def fail_twice(task, times=()):
        """Returns the time of each attempt."""
        times = [*times, time.time()]
        if task.request.retries < 2:
            raise task.retry(kwargs={"times": times}, countdown=RETRY_DELAY_S)
        return times

    return app


if __name__ == "__main__":
    host, port, name, queue_type = sys.argv[1:]
    options = ["--concurrency=1", "--loglevel=INFO", f"--hostname=worker@{name}"]
    make_app((host, port), name, queue_type).worker_main(["worker", *options])
