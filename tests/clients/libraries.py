"""Builds the program of each client library that Debian packages, and gives its command line."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "programs"
JARS = [f"/usr/share/java/{name}.jar" for name in ("amqp-client", "slf4j-api", "slf4j-nop")]
GO_PATH = "/usr/share/gocode"


def _require(package, program, is_installed):
    if not (shutil.which(program) and is_installed()):
        pytest.skip(f"needs {program} and Debian's {package}")


def java(directory):
    _require("librabbitmq-client-java", "javac", Path(JARS[0]).exists)
    class_path = ":".join([*JARS, str(directory)])
    subprocess.run(
        ["javac", "-cp", class_path, "-d", directory, PROGRAMS / "Client.java"], check=True
    )
    return ["java", "-cp", class_path, "Client"]


def go(directory):
    source = Path(GO_PATH, "src/github.com/rabbitmq/amqp091-go")
    _require("golang-github-rabbitmq-amqp091-go-dev", "go", source.exists)
    # Without modules, Go takes the library from Debian's sources and downloads nothing.
    variables = {"GO111MODULE": "off", "GOPATH": GO_PATH, "GOCACHE": str(directory / "cache")}
    command = ["go", "build", "-o", directory / "client", PROGRAMS / "client.go"]
    subprocess.run(command, env=os.environ | variables, check=True)
    return [directory / "client"]


def ruby(_directory):
    probe = ["ruby", "-e", "require 'bunny'"]
    _require(
        "ruby-bunny", "ruby", lambda: subprocess.run(probe, capture_output=True).returncode == 0
    )
    return ["ruby", PROGRAMS / "client.rb"]


def php(_directory):
    _require("php-amqplib", "php", Path("/usr/share/php/PhpAmqpLib").exists)
    return ["php", PROGRAMS / "client.php"]
