"""A real PostgreSQL and a real Chroma server on loopback, which tests can stop, freeze and restart."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import psycopg
from tenacity import retry, stop_after_delay, wait_fixed

until_it_works = retry(stop=stop_after_delay(60), wait=wait_fixed(0.1), reraise=True)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def postgres_programs():
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


def make_certificate(folder):
    certificate, key = folder / "server.crt", folder / "server.key"
    options = (
        "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(
        ["openssl", *options.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    return certificate, key


class Server:
    user = None

    def __init__(self):
        # Not under pytest's folder, which PostgreSQL's own user could not enter.
        self.folder = Path(tempfile.mkdtemp(prefix="inms-server-"))
        self.port = free_port()

    @until_it_works
    def start(self):
        if not hasattr(self, "_process") or self._process.poll() is not None:
            with (self.folder / "log").open("a") as log:
                self._process = subprocess.Popen(
                    self.command(), stdout=log, stderr=log, user=self.user, cwd=self.folder
                )
        self.ping()

    def kill(self):
        self._signal(signal.SIGKILL)
        self._process.wait()

    @contextmanager
    def stopped(self):
        self.kill()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def frozen(self):
        self._signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._signal(signal.SIGCONT)

    def remove(self):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _signal(self, number):
        parent = psutil.Process(self._process.pid)
        for process in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)


class Chroma(Server):
    def __init__(self):
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"
        self.start()

    def command(self):
        program = Path(sys.executable).with_name("chroma")
        return [
            program,
            "run",
            "--path",
            self.folder / "data",
            "--host",
            "127.0.0.1",
            "--port",
            str(self.port),
        ]

    def ping(self):
        httpx.get(f"{self.url}/api/v2/heartbeat", trust_env=False).raise_for_status()


class Postgres(Server):
    # PostgreSQL will not run as root.
    user = "nobody" if os.geteuid() == 0 else None

    def __init__(self):
        super().__init__()
        self.certificate, key = make_certificate(self.folder)
        if self.user:
            for path in (self.folder, key):
                shutil.chown(path, self.user)
        initdb = [
            postgres_programs() / "initdb",
            "-D",
            "data",
            "-U",
            "inms",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-sync",
        ]
        subprocess.run(initdb, check=True, capture_output=True, user=self.user, cwd=self.folder)
        self.start()

    def command(self):
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "ssl": "on",
            "ssl_cert_file": self.certificate,
            "ssl_key_file": self.folder / "server.key",
        }
        return [postgres_programs() / "postgres", "-D", "data", *(f"--{k}={v}" for k, v in settings.items())]

    def ping(self):
        psycopg.connect(self.url("postgres")).close()

    def url(self, database):
        return f"postgresql://inms@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"pool_{uuid.uuid4().hex}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)
