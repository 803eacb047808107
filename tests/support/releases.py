"""Make a project with small real wheels and build records, like those of `pipeline build`."""

import base64
import datetime
import hashlib
import json
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from pipeline.build.make_record import job_fields
from pipeline.build.output_folder import create_output_folder
from pipeline.gate.verify import verify_wheel
from pipeline.plan.jobs import make_plan
from pipeline.plan.release_date import ReleaseDate
from pipeline.plan.select import select_jobs
from pipeline.recipe.load import load_recipe
from pipeline.record import Toolchain, WheelRecord, WheelTest, write_record
from pipeline.release import signing
from pipeline.release.options import ReleaseOptions
from pipeline.release.plan import plan_for_source
from pipeline.release.preflight import check_source, plan_options
from pipeline.release.publish import release
from pipeline.release.stores.folder import FolderStore
from pipeline.release.stores.github.address import Address
from pipeline.release.stores.github.client import Client
from pipeline.release.stores.github.store import GitHubStore
from pipeline.site.write import switching_site
from pipeline.source.snapshot import describe_source
from pipeline.source.snapshot import snapshot as take_snapshot
from tests.support.binaries import PLAIN, gcc_library, zig_library
from tests.support.command import commit_all, pipeline
from tests.support.github_http import TOKEN
from tests.support.kernels import fatbin

QUIET = SimpleNamespace(step=lambda text: None, warn=lambda text: None)
DATE = "20260614"
FLAVORS = {"linux-cuda": {"label": "cu13.bw"}, "linux-cpu": {}}


@dataclass
class Project:
    root: Path
    name: str = "demo"

    @property
    def recipe(self):
        return self.root / "matrix" / f"{self.name}.yml"

    @property
    def out(self):
        return self.root / "dist"

    @property
    def site(self):
        return self.root / "site"

    def configure(self, **keys):
        """Write the recipe with these keys, and commit everything if there is a repository."""
        self.recipe.parent.mkdir(parents=True, exist_ok=True)
        recipe = {"source": "src", "test": "true", "flavors": FLAVORS} | keys
        self.recipe.write_text(json.dumps(recipe))
        self.commit()

    def commit(self):
        if (self.root / ".git").exists():
            (self.root / ".git/info/exclude").write_text("dist\nsite\n")
            commit = commit_all(self.root)
            (self.root / ".git/info/exclude").write_text("")
            return commit
        return None

    def plan(self, flavors=()):
        return select_jobs(make_plan(load_recipe(self.recipe)), flavors)

    def build(self, date=DATE, build=0, flavors=(), out=None, **changes):
        """Write one wheel for each job. `changes` are passed to `write_built_wheel`."""
        plan, release_date, out = self.plan(flavors), ReleaseDate(date, build), out or self.out
        create_output_folder(self.out)
        source = describe_source(plan, [out], QUIET)
        return [
            write_built_wheel(plan, job, release_date, source, out, **changes) for job in plan.jobs
        ]

    def options(self, store=None, flavors=(), **choices):
        store = store or FolderStore(self.site, switching_site, QUIET)
        return ReleaseOptions(self.plan(flavors), store, **{"out": self.out} | choices)

    def begin(self, store=None, **choices):
        """Run the checks that `release` runs before it builds."""
        options = self.options(store, **choices)
        planning = plan_options(options)
        with take_snapshot(options.plan, options.ignored_paths, QUIET) as source:
            check_source(options, source.record)
            return plan_for_source(planning, source, QUIET)

    def run_release(self, store=None, **choices):
        """Run `release --skip-build -y` in this process, and return its result."""
        return release(self.options(store, **choices), QUIET, confirm=lambda question: None)

    def contents(self, store=None, **choices):
        """Return the release's files, without publishing them."""
        return self.run_release(store, dry_run=True, **choices).contents

    def publish(self, store=None, **choices):
        """Publish the built wheels, even if `stage` is given. Return True if they are new."""
        store = store or FolderStore(self.site, switching_site, QUIET)
        checked = self.run_release(store, dry_run=True, **choices)
        if checked.contents:
            return store.publish(checked.contents, checked.latest)
        store.refresh()
        return False

    def run(self, command, *words, **options):
        return pipeline(command, self.recipe, *words, cwd=self.root, **options)

    def release(self, *words, to="site", **options):
        return self.run("release", "--to", to, "--skip-build", "-y", *words, **options)


def make_project(root, git=True, name="demo", **keys):
    (root / "src").mkdir(parents=True, exist_ok=True)
    (root / "src/pyproject.toml").write_text('[project]\nname = "My_Lib"\nversion = "1.0"\n')
    if git:
        commit_all(root)
    project = Project(root, name)
    project.configure(**keys)
    return project


def write_wheel(
    folder,
    name,
    version,
    tag,
    text,
    build_tag=None,
    padding=0,
    library=None,
    requires=(),
    module=None,
):
    """Write an installable wheel, whose module sets TEXT to `text`."""
    info = f"{name}-{version}.dist-info"
    files = {
        f"{module or name}.py": f"TEXT = {text!r}\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {each}\n" for each in requires)
        + "Requires-Python: >=3.10\nDescription-Content-Type: text/plain\n\nA test's wheel.\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n"
        + (f"Build: {build_tag}\n" if build_tag else ""),
    }
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / ("-".join(filter(None, (name, version, build_tag, tag))) + ".whl")
    pieces = {member: [content.encode()] for member, content in files.items()}
    if library:
        pieces[f"{name}.libs/libk.so"] = [library.read_bytes()]
    if padding:
        pieces[f"{name}.bin"] = [bytes(10**6)] * (padding // 10**6)
    rows = []
    with zipfile.ZipFile(path, "w") as archive:
        for member, chunks in pieces.items():
            digest = hashlib.sha256()
            with archive.open(zipfile.ZipInfo(member), "w", force_zip64=bool(padding)) as stream:
                for chunk in chunks:
                    stream.write(chunk)
                    digest.update(chunk)
            encoded = base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
            rows.append(f"{member},sha256={encoded},{sum(map(len, chunks))}\n")
        archive.writestr(zipfile.ZipInfo(f"{info}/RECORD"), "".join(rows) + f"{info}/RECORD,,\n")
    return path


def device_library(job, archs_per_fatbin, cuda):
    """Build a small library that holds a real fatbin for each of these lists of archs."""
    fatbins = (
        fatbin(each, f"kernel_{number}", cuda) for number, each in enumerate(archs_per_fatbin)
    )
    included = "".join(f'.balign 8; .incbin \\"{path}\\";' for path in fatbins)
    code = f'__asm__(".section .nv_fatbin, \\"a\\"; {included} .text"); {PLAIN}'
    if job.machine == "aarch64":
        return zig_library("libk.so", "aarch64-linux-gnu", code, "--no-gc-sections")
    return gcc_library("libk.so", code)


def write_built_wheel(
    plan,
    job,
    release_date,
    source,
    out,
    name="my_lib",
    version="1.0",
    salt="",
    archs=(),
    **contents,
):
    folder = out / plan.recipe.name / job.id
    shutil.rmtree(folder, ignore_errors=True)
    stamped = str(release_date.version(job, version))
    platform = "macosx_11_0_arm64" if job.flavor == "macos" else f"manylinux_2_17_{job.machine}"
    text = f"{job.channel} {release_date}{salt}"
    if job.cuda:
        contents["library"] = device_library(job, archs or [str(job.archs)], str(job.cuda))
    tag = "py3-none-any" if job.pure else f"py3-none-{platform}"
    name = (job.distribution or name).replace("-", "_")
    path = write_wheel(folder, name, stamped, tag, text, release_date.build_tag(job), **contents)
    entry = verify_wheel(path).to_json()
    record = WheelRecord(
        file=path.name,
        sha256=entry["sha256"],
        size=entry["size"],
        distribution=name.replace("_", "-"),
        version=stamped,
        recipe=plan.recipe.name,
        recipe_sha256=plan.file.sha256,
        **job_fields(job),
        pythons=job.python,
        date=release_date.date,
        build=release_date.build,
        source=source,
        toolchain=Toolchain(engine="host", versions={"pipeline": "0.1.0"}),
        gate=entry,
        tests=[WheelTest(kind="test", python=each, sha256=entry["sha256"]) for each in job.python],
    )
    write_record(path, record)
    return path


def edit_record(wheel, **fields):
    record = json.loads(Path(f"{wheel}.build.json").read_text())
    write_record(wheel, WheelRecord.model_validate(record | fields))


def snapshot(folder):
    """Return the content and modification time of every file in the folder."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "lock")
    return {
        path.relative_to(folder): (path.read_bytes(), path.stat().st_mtime_ns) for path in files
    }


def files_of(contents):
    return {
        asset.name: asset.body if isinstance(asset.body, bytes) else asset.body.read_bytes()
        for asset in contents.assets
    }


def connect(github, token=TOKEN):
    """Return a client of the loopback server. It adds pauses to `slept` instead of sleeping."""
    slept = []
    client = Client(Address(github.api, *github.slug.split("/"), token), QUIET, slept.append)
    client.slept = slept
    return client


def store_of(github, token=TOKEN):
    return GitHubStore(connect(github, token), QUIET)


def make_keys(folder, password=None):
    """Write a new key pair, and return the paths of the private key and the public key."""
    key = ec.generate_private_key(ec.SECP256R1())
    locked = password and serialization.BestAvailableEncryption(password)
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    private, public = folder / "release.key", folder / "release.pub"
    private.write_bytes(key.private_bytes(pem, pkcs8, locked or serialization.NoEncryption()))
    public.write_text(signing.public_pem(key.public_key()))
    return private, public


def attest(sums, bundle):
    """Write a bundle like that of actions/attest, with a self-signed certificate."""
    lines = map(str.split, sums.read_text().splitlines())
    statement = {"subject": [{"name": name, "digest": {"sha256": sha}} for sha, name in lines]}
    key = ec.generate_private_key(ec.SECP256R1())
    nobody = x509.Name([])
    now = datetime.datetime.now()
    builder = x509.CertificateBuilder(nobody, nobody, key.public_key(), 1, now, now)
    der = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.DER)
    material = {"certificate": {"rawBytes": base64.b64encode(der).decode()}}
    signed = json.loads(signing.sign(json.dumps(statement).encode(), key))
    bundle.write_text(json.dumps(signed | {"verificationMaterial": material}))
    return bundle
