"""llama.cpp's server on loopback, with the small real model that `make local-model` prepares."""

import json
import os
import socket
import subprocess
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

from support.clean import clean_environment

# Read on import, since each test has a scratch home.
FOLDER = Path(os.environ.get("TALLYSTICK_LOCAL_MODEL") or Path.home() / ".cache" / "tallystick" / "local-model")
SERVER = FOLDER / "llama" / "bin" / "llama-server"
WEIGHTS = FOLDER / "smollm2.gguf"
IS_REQUIRED = bool(os.environ.get("CI"))

_PATIENCE = 120
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class LocalModel:
    def __init__(self, home):
        self._home = home
        self._process = None
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}"

    def start(self):
        """Does nothing if it is serving. It keeps its address, so a run can resume after a kill."""
        if self._process and self._process.poll() is None:
            return
        where = ["--host", "127.0.0.1", "--port", str(self._port), "--offline"]
        how = ["--ctx-size", "1024", "--parallel", "1", "--threads", "1", "--temp", "0", "--no-warmup", "--fit", "off"]
        log = self._home / "server.log"
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                [SERVER, "--model", WEIGHTS, "--alias", "smollm2", *where, *how],
                env=clean_environment(self._home) | {"OMP_NUM_THREADS": "1"},
                stdout=output,
                stderr=output,
            )
        deadline = time.monotonic() + _PATIENCE
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError):
                self.fetch("/health")
                return
            time.sleep(0.05)
        raise RuntimeError(f"llama-server did not start: {log.read_text()[-2000:]}")

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def kill_after(self, tokens):
        """Kills it once it has written that many tokens of a reply that it is still writing."""
        deadline = time.monotonic() + _PATIENCE
        has_begun = False  # Until a new reply begins, the count is that of the last one.
        while time.monotonic() < deadline:
            (slot,) = json.loads(self.fetch("/slots"))
            if slot["is_processing"]:
                if slot["next_token"][0]["n_decoded"] < tokens:
                    has_begun = True
                elif has_begun:
                    break
            time.sleep(0.02)
        self.kill()

    def fetch(self, path):
        with _direct.open(self.url + path, timeout=_PATIENCE) as response:
            return response.read()
