#!/usr/bin/env python3
"""Runs a command beside a mock login service whose refresh tokens work once.

    login_server.py FOLDER COMMAND [ARG...]

Use it inside `with-agent`. The service poses as the user's own proxy, with a certificate of its own, so that a CLI
reaches it under the vendor's real host names while nothing leaves loopback. It renews logins itself, and passes every
other request to the scripted model.

FOLDER gets `renewals`, with a line for each token that was issued or refused, and `hosts`, with each host that was
asked for. The first valid refresh token is `refresh-0`. Standard library and `openssl` only.
"""

from __future__ import annotations

import base64
import http.client
import json
import os
import re
import ssl
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HOSTS = (
    "platform.claude.com",
    "api.anthropic.com",
    "auth.openai.com",
    "api.openai.com",
    "generativelanguage.googleapis.com",
)
FOLDER = Path(sys.argv[1]).resolve()
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
RENEWING = threading.Lock()


def note(name: str, line: str) -> None:
    with (FOLDER / name).open("a") as file:
        print(line, file=file)


def make_certificates() -> None:
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    names = ",".join(f"DNS:{host}" for host in HOSTS)
    extensions = f"-addext subjectAltName={names} -addext basicConstraints=CA:FALSE"
    for arguments in (
        "-subj /CN=authority -keyout authority.key -out authority.pem",
        f"-subj /CN=mock -keyout mock.key -out mock.pem -CA authority.pem -CAkey authority.key {extensions}",
    ):
        subprocess.run(f"{new} {arguments}".split(), cwd=FOLDER, check=True, capture_output=True)
    TLS.load_cert_chain(FOLDER / "mock.pem", FOLDER / "mock.key")


def web_token(number: int) -> str:
    """Codex reads the expiry from the token itself."""
    claims = {"exp": int(time.time()) + 86400, "number": number}
    parts = (base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in ({"alg": "none"}, claims, 0))
    return b".".join(parts).decode()


def renew(request: str) -> tuple[int, dict[str, object]]:
    with RENEWING:
        record = FOLDER / "renewals"
        issued = record.read_text().count("issued") if record.exists() else 0
        if re.findall(r"refresh-([0-9]+)", request) != [str(issued)]:
            note("renewals", "refused")
            return 400, {"error": "invalid_grant", "code": "refresh_token_reused"}
        note("renewals", f"issued refresh-{issued + 1}")
    # Long enough for a second job to try the same token, if nothing stops it.
    time.sleep(1)
    token = web_token(issued + 1)
    return 200, {
        "access_token": token,
        "id_token": token,
        "refresh_token": f"refresh-{issued + 1}",
        "expires_in": 86400,
        "scope": "user:inference user:profile",
    }


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_CONNECT(self) -> None:
        note("hosts", self.path)
        if self.path.removesuffix(":443") not in HOSTS:
            self.answer(502, "text/plain", b"")
            return
        self.send_response(200)
        self.end_headers()
        try:
            with TLS.wrap_socket(self.connection, server_side=True) as inner:
                Handler(inner, self.client_address, self.server)
        except OSError:
            pass
        self.close_connection = True

    def do_GET(self) -> None:
        self.answer(404, "application/json", b"{}")

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.path.endswith("/oauth/token"):
            status, reply = renew(body.decode())
            self.answer(status, "application/json", json.dumps(reply).encode())
        elif re.search("/messages|/responses|/completions|enerateContent", self.path):
            model = http.client.HTTPConnection(os.environ["SCRIPTED_MODEL"].removeprefix("http://"))
            model.request("POST", self.path, body, dict(self.headers))
            response = model.getresponse()
            self.answer(response.status, response.headers["content-type"], response.read())
        else:
            self.do_GET()

    def answer(self, status: int, kind: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


def main() -> int:
    FOLDER.mkdir(parents=True, exist_ok=True)
    make_certificates()
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    authority = str(FOLDER / "authority.pem")
    variables = {
        "HTTPS_PROXY": f"http://127.0.0.1:{server.server_port}",
        "NO_PROXY": "127.0.0.1",
        "NODE_EXTRA_CA_CERTS": authority,
        "SSL_CERT_FILE": authority,
    }
    return subprocess.run(sys.argv[2:], env={**os.environ, **variables}, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
