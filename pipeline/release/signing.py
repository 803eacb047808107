"""Sign a release's provenance with the user's key, and verify signatures.

A signature is stored as a Sigstore bundle, which cosign can read.
"""

import hashlib
import json
import os
from base64 import b64decode, b64encode
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from pipeline.errors import UsageError

PASSWORD_VARIABLE = "PIPELINE_KEY_PASSWORD"
_PAYLOAD_TYPE = "application/vnd.in-toto+json"
_MAKE_KEY = "openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out release.key"
_MAX_KEY_BYTES = 2**16


def _read_pem(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(_MAX_KEY_BYTES)


def load_private_key(path: Path) -> ec.EllipticCurvePrivateKey:
    """Load a P-256 PEM key. An encrypted key's password comes from PASSWORD_VARIABLE."""
    data = _read_pem(path)
    if b"SIGSTORE PRIVATE" in data or b"COSIGN PRIVATE" in data:
        raise UsageError(
            f"{path} is in cosign's key format, which pipeline cannot read",
            f"make a PEM key: {_MAKE_KEY}",
        )
    is_encrypted = b"ENCRYPTED" in data
    password = os.fsencode(os.environ.get(PASSWORD_VARIABLE, "")) if is_encrypted else b""
    try:
        key = serialization.load_pem_private_key(data, password or None)
    except (ValueError, TypeError, UnsupportedAlgorithm) as error:
        if is_encrypted:
            raise UsageError(
                f"cannot unlock {path}", f"put its password in {PASSWORD_VARIABLE}"
            ) from error
        raise UsageError(
            f"there is no PEM private key in {path}", f"make one: {_MAKE_KEY}"
        ) from error
    if not isinstance(key, ec.EllipticCurvePrivateKey) or key.curve.name != "secp256r1":
        raise UsageError(f"{path} is not a P-256 key", f"make one: {_MAKE_KEY}")
    return key


def load_public_key(path: Path) -> ec.EllipticCurvePublicKey:
    try:
        return parse_public_key(_read_pem(path))
    except ValueError as error:
        raise UsageError(
            f"{path} is not a P-256 public key in PEM format",
            "make it from the private key: openssl pkey -in release.key -pubout -out release.pub",
        ) from error


def parse_public_key(pem: bytes) -> ec.EllipticCurvePublicKey:
    """Parse a PEM public key. Raise ValueError unless it is an elliptic curve key."""
    try:
        return _require_elliptic_curve(serialization.load_pem_public_key(pem))
    except UnsupportedAlgorithm as error:
        raise ValueError(error) from error


def _require_elliptic_curve(key: object) -> ec.EllipticCurvePublicKey:
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise ValueError("the key is not an elliptic curve key")
    return key


def public_pem(key: ec.EllipticCurvePublicKey) -> str:
    spki = serialization.PublicFormat.SubjectPublicKeyInfo
    return key.public_bytes(serialization.Encoding.PEM, spki).decode()


def _bytes_to_sign(payload: bytes) -> bytes:
    """Return DSSE's pre-authentication encoding of the payload."""
    kind = _PAYLOAD_TYPE.encode()
    return b"DSSEv1 %d %s %d %s" % (len(kind), kind, len(payload), payload)


def sign(statement: bytes, key: ec.EllipticCurvePrivateKey) -> bytes:
    """Sign an in-toto statement, and return the Sigstore bundle."""
    # The signature is deterministic (RFC 6979), so a run that resumes makes the same file.
    algorithm = ec.ECDSA(hashes.SHA256(), deterministic_signing=True)
    signature = key.sign(_bytes_to_sign(statement), algorithm)
    return _make_bundle(statement, signature, key.public_key())


def _make_bundle(statement: bytes, signature: bytes, key: ec.EllipticCurvePublicKey) -> bytes:
    der = key.public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    hint = b64encode(hashlib.sha256(der).digest()).decode()
    bundle = {
        "mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json",
        "verificationMaterial": {"publicKey": {"hint": hint}},
        "dsseEnvelope": {
            "payload": b64encode(statement).decode(),
            "payloadType": _PAYLOAD_TYPE,
            "signatures": [{"sig": b64encode(signature).decode()}],
        },
    }
    return json.dumps(bundle).encode() + b"\n"


def verify_bundle(bundle: bytes, key: ec.EllipticCurvePublicKey | None) -> bytes:
    """Check a bundle's signature and return the signed statement, or raise ValueError.

    If `key` is None, the key comes from the certificate in the bundle.
    """
    try:
        document = json.loads(bundle)
        envelope = document["dsseEnvelope"]
        payload = b64decode(envelope["payload"], validate=True)
        signature = b64decode(envelope["signatures"][0]["sig"], validate=True)
        if key is None:
            certificate = _read_certificate(document["verificationMaterial"])
            key = _require_elliptic_curve(certificate.public_key())
        key.verify(signature, _bytes_to_sign(payload), ec.ECDSA(hashes.SHA256()))
    except InvalidSignature as error:
        raise ValueError("its signature does not hold for this key and content") from error
    except (LookupError, TypeError, ValueError, RecursionError, UnsupportedAlgorithm) as error:
        raise ValueError("it is not a Sigstore bundle") from error
    return payload


def _read_certificate(material: Any) -> x509.Certificate:
    if "certificate" in material:
        leaf = material["certificate"]
    else:
        leaf = material["x509CertificateChain"]["certificates"][0]
    return x509.load_der_x509_certificate(b64decode(leaf["rawBytes"]))


def statement_digests(statement: bytes) -> dict[str, str]:
    """Return the digests in an in-toto statement, by file name, or raise ValueError."""
    try:
        subjects = json.loads(statement)["subject"]
        return {str(subject["name"]): subject["digest"]["sha256"] for subject in subjects}
    except (LookupError, TypeError, ValueError, RecursionError) as error:
        raise ValueError("it does not contain an in-toto statement") from error
