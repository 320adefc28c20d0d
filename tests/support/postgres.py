"""A PostgreSQL server of our own: a scratch folder, a free port on loopback, a password, and the default durability."""

import hashlib
import hmac
import os
import shutil
import socket
import subprocess
import tempfile
from base64 import b64encode
from pathlib import Path

import psycopg
import pytest

PASSWORD = "correct-horse-battery"


def programs():
    """The folder of the server's programs, or None. Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


def _quick_secret():
    """The password as SCRAM stores it, after one round. The usual 4,096 take longer than the rest of connecting."""
    salt = os.urandom(16)
    salted = hashlib.pbkdf2_hmac("sha256", PASSWORD.encode(), salt, 1)
    stored_key = hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
    server_key = hmac.digest(salted, b"Server Key", "sha256")
    return "SCRAM-SHA-256$1:{}${}:{}".format(*(b64encode(each).decode() for each in (salt, stored_key, server_key)))


class Postgres:
    def __enter__(self):
        if os.name == "nt":
            pytest.skip("the tests start PostgreSQL only on Unix")
        self._programs, self._folder = programs(), Path(tempfile.mkdtemp(prefix="tallystick-postgres-"))
        self._account = "nobody" if os.geteuid() == 0 else None  # The server refuses to run as root.
        (self._folder / "password").write_text(_quick_secret())
        if self._account:
            shutil.chown(self._folder, self._account)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = self.url_of("postgres")
        self._run("initdb", "--username=tally", "--pwfile=password", "--auth=scram-sha-256", "--no-sync", "-EUTF8")
        with (self._folder / "data" / "postgresql.conf").open("a") as settings:
            settings.write(f"listen_addresses = '127.0.0.1'\nport = {self.port}\nunix_socket_directories = ''\n")
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._folder)

    def url_of(self, database):
        return f"postgresql://tally:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log=log")

    def crash(self):
        """With no checkpoint and no goodbye, so that the next start recovers from the log."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def sql(self, statements):
        """The rows of the first statement."""
        with psycopg.connect(self.url, autocommit=True, options="-c search_path=tallystick") as connection:
            cursor = connection.execute(statements)
            return cursor.fetchall() if cursor.description else None

    def disconnect_all(self):
        others = "FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
        with psycopg.connect(self.url, autocommit=True) as connection:
            ended = [pid for pid, _ in connection.execute(f"SELECT pid, pg_terminate_backend(pid) {others}")]
            while connection.execute(f"SELECT {others} AND pid = ANY (%s)", [ended]).rowcount:
                pass

    def reset(self):
        self.disconnect_all()
        self.sql("DROP SCHEMA IF EXISTS tallystick CASCADE")

    def _run(self, program, *arguments):
        environment = {"PGDATA": str(self._folder / "data"), "LC_ALL": "C", "PATH": os.defpath}
        command = [self._programs / program, *arguments]
        done = subprocess.run(
            command, cwd=self._folder, env=environment, user=self._account, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr
