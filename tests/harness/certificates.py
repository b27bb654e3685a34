"""Certificates that last as long as a test, made by the `openssl` command."""

import ssl
import subprocess
from pathlib import Path
from typing import NamedTuple

KEY_OPTIONS = {
    "ec": ["-algorithm", "EC", "-pkeyopt", "ec_paramgen_curve:P-256"],
    "rsa": ["-algorithm", "RSA", "-pkeyopt", "rsa_keygen_bits:2048"],
    "ed25519": ["-algorithm", "ED25519"],
}
LOOPBACK_NAMES = "DNS:localhost,IP:127.0.0.1"


def openssl(*arguments, given=None):
    command = ["openssl", *map(str, arguments)]
    done = subprocess.run(command, input=given, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


class Pair(NamedTuple):
    certificate: Path
    key: Path

    def der(self):
        return ssl.PEM_cert_to_DER_cert(self.certificate.read_text())


class Authority:
    """A root, or an intermediate if it has a `parent`."""

    def __init__(self, directory, parent=None):
        self.directory = directory
        self._issued = 0
        directory.mkdir()

        extensions = "basicConstraints=critical,CA:true\nkeyUsage=keyCertSign"
        self.pair = self._make(f"/CN={directory.name}", extensions, parent and parent.pair)
        self.certificate = self.pair.certificate

    def issue(self, subject="/CN=localhost", names=LOOPBACK_NAMES, **options):
        """`names` are the alternative ones. With None, the certificate has no extension at all."""
        return self._make(subject, names and f"subjectAltName={names}", self.pair, **options)

    def context(self, pair=None):
        """For a client that trusts this authority, and shows `pair`."""
        context = ssl.create_default_context(cafile=self.certificate)
        context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
        # The strict checks of Python 3.13 want key identifiers, which say nothing about Warren.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if pair:
            context.load_cert_chain(*pair)
        return context

    def _make(self, subject, extensions, issuer, kind="ec", days=2):
        self._issued += 1
        stem = self.directory / str(self._issued)
        pair = Pair(stem.with_suffix(".crt"), stem.with_suffix(".key"))

        openssl("genpkey", *KEY_OPTIONS[kind], "-out", pair.key)
        request = openssl("req", "-new", "-utf8", "-key", pair.key, "-subj", subject)

        options = (
            ["-CA", issuer.certificate, "-CAkey", issuer.key] if issuer else ["-key", pair.key]
        )
        if extensions:
            stem.write_text(extensions)
            options += ["-extfile", stem]
        openssl("x509", "-req", "-days", days, "-out", pair.certificate, *options, given=request)
        return pair
