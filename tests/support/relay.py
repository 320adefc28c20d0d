"""Carries bytes to our own PostgreSQL server, and can break the connection at a chosen commit."""

import socket
import threading
from contextlib import suppress

COMMIT = b"Q\x00\x00\x00\x0bCOMMIT\x00"


class Relay:
    def __init__(self, server):
        self._port, self._listener = server.port, socket.create_server(("127.0.0.1", 0))
        self.url = server.url.replace(f":{server.port}/", f":{self._listener.getsockname()[1]}/")
        self.lose = None
        """Of the next commit: "request" or "answer"."""
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, server = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._port))
                answer_is_lost = threading.Event()
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=self._carry, args=[*ends, answer_is_lost], daemon=True).start()

    def _carry(self, source, sink, answer_is_lost):
        with source, suppress(OSError):
            while (data := source.recv(65536)) and not answer_is_lost.is_set():
                if data == COMMIT and self.lose:
                    lost, self.lose = self.lose, None
                    if lost == "request":
                        break
                    answer_is_lost.set()
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)
