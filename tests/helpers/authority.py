"""A timestamp authority of our own: `openssl ts` signs, and a server on 127.0.0.1 carries its replies."""

import shutil
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

CONFIG = """
[tsa]
default_tsa = own
[own]
serial = serial
signer_cert = signer.pem
signer_key = signer.key
certs = middle.pem
signer_digest = {signs_with}
default_policy = 1.2.3.4.1
digests = {accepts}
ess_cert_id_alg = sha256
clock_precision_digits = 3
"""
TIMESTAMPING = ExtendedKeyUsageOID.TIME_STAMPING


def certify(name, issuer=None, *, ca=True, purpose=None, key=None, days=1):
    """A certificate and its key, valid from ten years ago until ``days`` from now."""
    key, now = key or ec.generate_private_key(ec.SECP256R1()), datetime.now(timezone.utc)
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    above, signing = (issuer[0].subject, issuer[1]) if issuer else (subject, key)
    validity = now - timedelta(3650), now + timedelta(days)
    builder = x509.CertificateBuilder(above, subject, key.public_key(), x509.random_serial_number(), *validity)
    builder = builder.add_extension(x509.BasicConstraints(ca, None), True)
    if purpose:
        builder = builder.add_extension(x509.ExtendedKeyUsage([purpose]), True)
    return builder.sign(signing, hashes.SHA256()), key


class Authority:
    """A root, a certificate in the middle and a signer. Like most authorities, it leaves the root out of its tokens."""

    def __init__(
        self, folder, name="Test Authority", accepts="sha256", signs_with="sha256", key=None, days=1, **middle
    ):
        if not shutil.which("openssl"):
            pytest.skip("needs the openssl command")
        self.folder = Path(tempfile.mkdtemp(prefix="authority", dir=folder))
        self.root, self.signer, self.requests = self.folder / "root.pem", self.folder / "signer.pem", []
        chain = {"root": certify("Test Root", days=days)}
        chain["middle"] = certify("Test Middle", chain["root"], days=days, **middle)
        chain["signer"] = certify(name, chain["middle"], ca=False, purpose=TIMESTAMPING, key=key, days=days)
        self.chain, pem = chain, serialization.Encoding.PEM
        for part, (certificate, _) in chain.items():
            (self.folder / f"{part}.pem").write_bytes(certificate.public_bytes(pem))
        secret = chain["signer"][1].private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        (self.folder / "signer.key").write_bytes(secret)
        (self.folder / "serial").write_text("01\n")
        (self.folder / "config").write_text(CONFIG.format(accepts=accepts, signs_with=signs_with))

    def openssl(self, *args, given=b""):
        command = ["openssl", "ts", *args, "-config", "config"]
        return subprocess.run(command, input=given, cwd=self.folder, capture_output=True, check=True).stdout

    def reply(self, query):
        return self.openssl("-reply", "-queryfile", "/dev/stdin", given=query)

    def token(self, digest):
        return self.reply(self.openssl("-query", "-digest", digest, "-sha256", "-cert"))

    @contextmanager
    def serving(self, answer=None):
        """Yields the URL. ``answer(query, handler)`` gives the reply's body, or else answers by itself."""
        authority = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                query = self.rfile.read(int(self.headers["Content-Length"]))
                authority.requests.append((self.path, dict(self.headers), query))
                with suppress(ConnectionError):
                    if (body := answer(query, self) if answer else authority.reply(query)) is not None:
                        self.send_response(200)
                        self.send_header("Content-Type", "application/timestamp-reply")
                        self.end_headers()
                        self.wfile.write(body)

            def log_message(self, *args):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}/tsa"
            finally:
                server.shutdown()
