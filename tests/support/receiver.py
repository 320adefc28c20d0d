"""A webhook receiver on loopback, which believes only what the Standard Webhooks library verifies."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook

SECRET = "whsec_" + base64.b64encode(b"a test key of thirty-two bytes..").decode()


class Receiver:
    def __init__(self):
        self.posts, self.status, self.headers = [], 200, {}
        self.may_answer = threading.Event()
        self.may_answer.set()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                receiver.posts.append((self.path, dict(self.headers), body))
                receiver.may_answer.wait(60)
                self.send_response(receiver.status)
                for name, value in {**receiver.headers, "content-length": "0"}.items():
                    self.send_header(name, value)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.may_answer.set()
        self._server.shutdown()
        self._server.server_close()

    def verified(self, secret=SECRET):
        return [Webhook(secret).verify(body, headers) for path, headers, body in self.posts if path == "/hook"]

    def types(self):
        return [each["type"] for each in self.verified()]

    def slack(self):
        return [json.loads(body) for path, _, body in self.posts if path.startswith("/slack")]
