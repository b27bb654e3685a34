"""Replaces the module through which aio-pika's suite starts RabbitMQ in a container.

Every "container" is the broker that is already running, and Docker is never called.
"""

from typing import NamedTuple


class DockerNotAvailableError(Exception):
    pass


class DockerHostInfo:
    pass


class ContainerInfo(NamedTuple):
    id: str
    host: str
    ports: dict


def check_docker_available():
    return DockerHostInfo()


class DockerClient:
    def __init__(self, _host=None):
        pass

    def run(self, _image, ports, environment=None):
        numbers = {port: int(port.removesuffix("/tcp")) for port in ports}
        return ContainerInfo("broker", "127.0.0.1", numbers)

    def kill(self, _container):
        pass

    def remove(self, _container):
        pass
