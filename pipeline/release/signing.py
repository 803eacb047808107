"""Signing a statement with the user's key, as a Sigstore bundle that cosign reads."""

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
_MAX_KEY = 2**16


def _read_pem(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(_MAX_KEY)


def load_private_key(path: Path) -> ec.EllipticCurvePrivateKey:
    data = _read_pem(path)
    if b"SIGSTORE PRIVATE" in data or b"COSIGN PRIVATE" in data:
        raise UsageError(f"{path} is in cosign's own format", f"make a PEM key: {_MAKE_KEY}")
    password = os.fsencode(os.environ.get(PASSWORD_VARIABLE, "")) if b"ENCRYPTED" in data else b""
    try:
        key = serialization.load_pem_private_key(data, password or None)
    except (ValueError, TypeError, UnsupportedAlgorithm) as error:
        if b"ENCRYPTED" in data:
            raise UsageError(
                f"cannot unlock {path}", f"put its password in {PASSWORD_VARIABLE}"
            ) from error
        raise UsageError(f"{path} is no PEM private key", f"make one: {_MAKE_KEY}") from error
    if not isinstance(key, ec.EllipticCurvePrivateKey) or key.curve.name != "secp256r1":
        raise UsageError(f"{path} is no P-256 key", f"make one: {_MAKE_KEY}")
    return key


def load_public_key(path: Path) -> ec.EllipticCurvePublicKey:
    try:
        return parse_public_key(_read_pem(path))
    except ValueError as error:
        raise UsageError(
            f"{path} is no PEM public key of the P-256 kind",
            "make it from the private one: openssl pkey -in release.key -pubout -out release.pub",
        ) from error


def parse_public_key(pem: bytes) -> ec.EllipticCurvePublicKey:
    try:
        return _elliptic(serialization.load_pem_public_key(pem))
    except UnsupportedAlgorithm as error:
        raise ValueError(error) from error


def _elliptic(key: object) -> ec.EllipticCurvePublicKey:
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise ValueError("the key is of another kind")
    return key


def public_pem(key: ec.EllipticCurvePublicKey) -> str:
    spki = serialization.PublicFormat.SubjectPublicKeyInfo
    return key.public_bytes(serialization.Encoding.PEM, spki).decode()


def _signed_bytes(payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding."""
    kind = _PAYLOAD_TYPE.encode()
    return b"DSSEv1 %d %s %d %s" % (len(kind), kind, len(payload), payload)


def sign(statement: bytes, key: ec.EllipticCurvePrivateKey) -> bytes:
    # RFC 6979, so that a run that resumes makes the very same file.
    algorithm = ec.ECDSA(hashes.SHA256(), deterministic_signing=True)
    return _bundle(statement, key.sign(_signed_bytes(statement), algorithm), key.public_key())


def _bundle(statement: bytes, signature: bytes, key: ec.EllipticCurvePublicKey) -> bytes:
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


def signed_payload(bundle: bytes, key: ec.EllipticCurvePublicKey | None) -> bytes:
    """What a bundle signs, by `key` or else by its own certificate. Raises ValueError."""
    try:
        document = json.loads(bundle)
        envelope = document["dsseEnvelope"]
        payload = b64decode(envelope["payload"], validate=True)
        signature = b64decode(envelope["signatures"][0]["sig"], validate=True)
        signer = key or _elliptic(_certificate(document["verificationMaterial"]).public_key())
        signer.verify(signature, _signed_bytes(payload), ec.ECDSA(hashes.SHA256()))
    except InvalidSignature as error:
        raise ValueError("its signature does not hold") from error
    except (LookupError, TypeError, ValueError, RecursionError, UnsupportedAlgorithm) as error:
        raise ValueError("it is no Sigstore bundle") from error
    return payload


def _certificate(material: Any) -> x509.Certificate:
    leaf = (
        material["certificate"]
        if "certificate" in material
        else material["x509CertificateChain"]["certificates"][0]
    )
    return x509.load_der_x509_certificate(b64decode(leaf["rawBytes"]))


def subjects(statement: bytes) -> dict[str, str]:
    """An in-toto statement's digests, by name. Raises ValueError."""
    try:
        listed = json.loads(statement)["subject"]
        return {str(each["name"]): each["digest"]["sha256"] for each in listed}
    except (LookupError, TypeError, ValueError, RecursionError) as error:
        raise ValueError("it holds no in-toto statement") from error
