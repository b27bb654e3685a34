"""Runs an empty RabbitMQ or Warren node on the standard AMQP ports, with and without TLS."""

import contextlib
import os
import tempfile
from pathlib import Path

from harness import rabbitmq as peer
from harness.fleet import Fleet
from harness.process import Process
from suites.certificates import AUTHORITY, SERVER_CERTIFICATE, SERVER_KEY


@contextlib.contextmanager
def rabbitmq(directory, certificates):
    process = Process("rabbitmq", directory)
    # The node's data goes beside its installation, so a link keeps it apart from other runs'.
    installed = Path(os.environ.get("PEERS") or Path(tempfile.gettempdir()) / "peers") / "rabbit"
    (directory / "rabbit").symlink_to(installed.absolute())
    settings = directory / "listeners.conf"
    settings.write_text(
        "listeners.tcp.standard = 127.0.0.1:5672\n"
        "listeners.ssl.standard = 127.0.0.1:5671\n"
        f"ssl_options.certfile = {certificates / SERVER_CERTIFICATE}\n"
        f"ssl_options.keyfile = {certificates / SERVER_KEY}\n"
        f"ssl_options.cacertfile = {certificates / AUTHORITY}\n"
        "ssl_options.verify = verify_peer\n"
        "ssl_options.fail_if_no_peer_cert = false\n"
    )

    # Erlang's port mapper would otherwise detach, and outlive the namespace's other processes.
    port_mapper = Process("epmd", directory / "epmd")
    port_mapper.launch([installed.absolute() / "bin/epmd", "-port", 4371], {})
    variables = {"PEERS": str(directory), "RABBITMQ_CONFIG_FILES": str(settings)}
    process.launch([peer.SCRIPT, peer.NUMBER], variables)
    try:
        process.wait_for(
            lambda: "completed with" in process.log(), "the end of the boot", peer.BOOT_TIMEOUT_S
        )
        yield
    finally:
        process.kill()
        port_mapper.kill()


@contextlib.contextmanager
def warren(directory, certificates, binary):
    fleet = Fleet(binary, directory)
    try:
        node = fleet.node(
            tls_certificate_file=certificates / SERVER_CERTIFICATE,
            tls_key_file=certificates / SERVER_KEY,
            tls_ca_file=certificates / AUTHORITY,
        )
        node.offset = 0
        node.start()
        yield
        faults = list(fleet.faults())
        assert not faults, f"{faults}; see {node.log_path}"
    finally:
        fleet.close(keep_data=True)
