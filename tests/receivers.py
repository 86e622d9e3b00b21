"""Real servers on loopback for alerts to go to."""

import email
import email.policy
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from harness.ports import Port

TOKEN = "s3cr3t-t0ken"


class Webhook:
    """Keeps what it accepts. It answers with `status`, and not at all while `awake` is clear."""

    def __init__(self):
        self.posts, self.gets, self.tries, self.status = [], [], 0, 200
        self.addressed, self.reply = (
            [],
            b"ok",
        )  # The path and the authorization of each request that it keeps.
        self.awake = threading.Event()
        self.awake.set()
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                self._answer(hook.posts, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

            def do_GET(self):
                self._answer(hook.gets, (self.path, self.headers["Authorization"]))

            def _answer(self, kept, request):
                hook.tries += 1
                hook.awake.wait()
                if (status := hook.status) == 200:
                    hook.addressed.append((self.path, self.headers["Authorization"]))
                    kept.append(request)
                self.send_response(status)
                self.send_header("Content-Length", str(len(hook.reply)))
                self.end_headers()
                self.wfile.write(hook.reply)

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *args: None  # A client that has given up is no news.
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"json://{self.address}/{TOKEN}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def text(self):
        return "\n".join(post["message"] for post in self.posts)

    def close(self):
        self.awake.set()
        self._server.shutdown()
        self._server.server_close()


class Mailbox:
    def __init__(self):
        self.mails, self.recipients, self._port = [], [], Port()
        self._server = Controller(self, hostname="127.0.0.1", port=self._port.number, ready_timeout=30)
        self._server.start()
        self.url = f"mailto://127.0.0.1:{self._server.port}?from=beat@shop.test&to=ops@shop.test"

    async def handle_DATA(self, server, session, envelope):
        self.recipients += envelope.rcpt_tos
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    def close(self):
        self._server.stop()
        self._port.release()
