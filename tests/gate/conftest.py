import json

import pytest

import pipeline
from tests.support.wheels import pack


@pytest.fixture
def gate(tmp_path):
    """Verify a wheel of these files. `keys` are a recipe's, for its one `flavor`."""

    def verify(files, *, keys=None, flavor="linux-cuda", **options):
        of_wheel = ("tag", "name", "version", "build", "requires", "after")
        wheel = pack(tmp_path, files, **{k: options.pop(k) for k in of_wheel if k in options})
        if keys is not None:
            options["recipe"] = tmp_path / "recipe.yml"
            recipe = {"source": ".", "stamp": "none", "flavors": {flavor: keys}}
            options["recipe"].write_text(json.dumps(recipe))
        return pipeline.verify(wheel, **options)

    return verify
