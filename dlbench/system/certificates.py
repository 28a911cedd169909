"""Certificates for TLS."""

import datetime
import functools
import ipaddress
import ssl
from pathlib import Path

from dlbench.errors import InputError


@functools.cache
def loopback_certificate() -> tuple[str, str]:
    """A self-signed certificate for 127.0.0.1 and its key, in PEM. Neither is written to disk."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "dlbench")])
    address = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    validity = (now - datetime.timedelta(1), now + datetime.timedelta(30))
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), *validity
    ).add_extension(x509.SubjectAlternativeName([address]), critical=False)
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return (
        builder.sign(key, hashes.SHA256()).public_bytes(pem).decode(),
        key.private_bytes(pem, form, serialization.NoEncryption()).decode(),
    )


def read_pem(path: Path) -> str:
    try:
        text = path.read_bytes().decode("ascii", "ignore")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if "-----BEGIN " not in text:
        raise InputError(f"{path}: not a PEM file")
    return text


def read_authority(path: Path) -> str:
    text = read_pem(path)
    try:
        ssl.create_default_context(cadata=text)
    except ssl.SSLError:
        raise InputError(f"{path}: holds no certificate") from None
    return text


def read_identity(certificate: Path, key: Path) -> tuple[str, str]:
    texts = read_pem(certificate), read_pem(key)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except ssl.SSLError:
        raise InputError(f"{key}: not the unencrypted key of {certificate}") from None
    return texts
