"""Read a recipe file and validate it.

`load.py` is the entry point. `model.py` defines the top-level keys, and each nested section has a
module of the same name, except that `gate.py` holds `expect` and `allow`.

The docstring of each section and the description of each key are shown to users, in their editor
and in docs/reference/recipe.md. After you change one, run scripts/write_reference.py.
"""
