"""Write a wheel's SBOM: a CycloneDX list of the libraries that repair copied into the wheel."""

from uuid import UUID

from cyclonedx.model import HashAlgorithm, HashType, Property
from cyclonedx.model.bom import Bom, BomMetaData
from cyclonedx.model.component import Component, ComponentType
from cyclonedx.output.json import JsonV1Dot6
from packageurl import PackageURL

from pipeline.plan.release_date import ReleaseDate
from pipeline.record import Vendored, WheelRecord


def make_sbom(record: WheelRecord) -> bytes:
    """Return the SBOM as JSON.

    Its serial number and timestamp come from the wheel, so the same wheel gives the same bytes.
    """
    requirements = record.compatibility.requires
    wheel = Component(
        type=ComponentType.LIBRARY,
        name=record.distribution,
        version=record.version,
        bom_ref=record.file,
        purl=PackageURL(
            "pypi", None, record.distribution, record.version, {"file_name": record.file}
        ),
        hashes=[HashType(alg=HashAlgorithm.SHA_256, content=record.sha256)],
        properties=[Property(name="pipeline:requires", value=text) for text in requirements],
    )
    libraries = [_library_component(library) for library in record.vendored]
    bom = Bom(
        serial_number=UUID(record.sha256[:32], version=4),
        metadata=BomMetaData(component=wheel, timestamp=ReleaseDate(record.date).midnight),
        components=libraries,
    )
    bom.register_dependency(wheel, libraries)
    return JsonV1Dot6(bom).output_as_string(indent=2).encode() + b"\n"


def _library_component(vendored: Vendored) -> Component:
    return Component(
        type=ComponentType.LIBRARY,
        name=vendored.name,
        version=vendored.version,
        bom_ref=vendored.path,
        purl=PackageURL.from_string(vendored.purl) if vendored.purl else None,
        hashes=[HashType(alg=HashAlgorithm.SHA_256, content=vendored.sha256)],
        properties=[Property(name="pipeline:path", value=vendored.path)],
    )
