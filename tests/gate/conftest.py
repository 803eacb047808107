import json

import pytest

import pipeline
from tests.support.wheels import pack


@pytest.fixture
def gate(tmp_path):
    """Return a function that packs files into a wheel, and returns the gate's report.

    If `keys` is given, the wheel is checked against a recipe with those keys and one `flavor`.
    For example, `keys={"allow": [{"rule": "size", "reason": "x"}]}, flavor="linux-cpu"` tests a
    waiver on a wheel with no kernels. `keys={}` is a recipe with the default settings.
    The other options go to `pack` or to `pipeline.verify`.
    """

    def verify(files, *, keys=None, flavor="linux-cuda", **options):
        pack_options = {}
        for name in ("tag", "name", "version", "build", "requires", "after"):
            if name in options:
                pack_options[name] = options.pop(name)
        wheel = pack(tmp_path, files, **pack_options)
        if keys is not None:
            options["recipe"] = tmp_path / "recipe.yml"
            recipe = {"source": ".", "stamp": "none", "flavors": {flavor: keys}}
            options["recipe"].write_text(json.dumps(recipe))
        return pipeline.verify(wheel, **options)

    return verify
