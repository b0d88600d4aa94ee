"""A real nginx in front of a WebSocket listener, on loopback, with all its files in one folder."""

import datetime
import ipaddress
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from trionode.net.addresses import Address, parse_address

_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp;
    fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
    server {{
        listen 127.0.0.1:{plain_port} reuseport;
        listen 127.0.0.1:{secure_port} ssl reuseport;
        ssl_certificate certificate.pem;
        ssl_certificate_key key.pem;
        location / {{ return 404; }}
        location /trionode {{
            proxy_pass http://{upstream};
            proxy_http_version 1.1;
            proxy_set_header Upgrade $http_upgrade;
            proxy_set_header Connection upgrade;
        }}
    }}
}}
"""


@dataclass(frozen=True)
class Nginx:
    ws: Address
    wss: Address
    """nginx ends this one's TLS."""
    authority_file: Path
    """Set ``$SSL_CERT_FILE`` to this to trust ``wss``. It vouches for 127.0.0.1 only."""


@contextmanager
def run_nginx(upstream: Address | str, folder: Path) -> Iterator[Nginx]:
    """Proxy ``/trionode`` to the ``ws://`` listener ``upstream``. Skips the test if nginx is missing."""
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin:/usr/local/sbin")
    if program is None:
        pytest.skip("nginx is not installed")
    folder = folder / "nginx"
    folder.mkdir()
    _write_certificates(folder)
    with _reserve_port() as plain, _reserve_port() as secure:
        plain_port, secure_port = plain.getsockname()[1], secure.getsockname()[1]
        authority = parse_address(str(upstream)).authority
        config = _CONFIG.format(plain_port=plain_port, secure_port=secure_port, upstream=authority)
        (folder / "nginx.conf").write_text(config)
        process = subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"])
        while process.poll() is None and not (folder / "nginx.pid").exists():  # written once it listens
            time.sleep(0.002)
    try:
        assert process.poll() is None, "nginx did not start"
        yield Nginx(
            Address("ws", "127.0.0.1", plain_port, "/trionode"),
            Address("wss", "127.0.0.1", secure_port, "/trionode"),
            folder / "authority.pem",
        )
    finally:
        process.kill()
        process.wait()


def _reserve_port() -> socket.socket:
    """Bound but not listening: nginx may share the port, and nobody else is given it meanwhile."""
    sock = socket.socket()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    sock.bind(("127.0.0.1", 0))
    return sock


def _write_certificates(folder: Path) -> None:
    authority_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)

    def write(name: str, subject_key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> None:
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string("CN=authority"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
            public_key=subject_key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - day,
            not_valid_after=now + day,
        )
        for extension in (
            *extensions,
            x509.SubjectKeyIdentifier.from_public_key(subject_key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()),
        ):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        certificate = builder.sign(authority_key, hashes.SHA256())
        (folder / f"{name}.pem").write_bytes(certificate.public_bytes(serialization.Encoding.PEM))

    signs_certificates = x509.KeyUsage(*[False] * 5, True, *[False] * 3)
    write("authority", authority_key, x509.BasicConstraints(ca=True, path_length=0), signs_certificates)
    write(
        "certificate", key, x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    )
    (folder / "key.pem").write_bytes(
        key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
    )
