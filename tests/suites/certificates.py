"""The brokers' and the clients' certificates, under the file names that py-amqp's suite expects."""

import shutil

from harness.certificates import Authority

AUTHORITY = "ca_certificate.pem"
SERVER_CERTIFICATE = "server_certificate.pem"
SERVER_KEY = "server_key.pem"


def make_certificates(directory):
    directory.mkdir()
    authority, stranger = Authority(directory / "authority"), Authority(directory / "stranger")
    shutil.copy(authority.certificate, directory / AUTHORITY)

    for pair, certificate, key in [
        (authority.issue(), SERVER_CERTIFICATE, SERVER_KEY),
        (authority.issue("/CN=client"), "client_certificate.pem", "client_key.pem"),
        (stranger.issue("/CN=client"), "client_certificate_broken.pem", "client_key_broken.pem"),
    ]:
        shutil.copy(pair.certificate, directory / certificate)
        shutil.copy(pair.key, directory / key)
