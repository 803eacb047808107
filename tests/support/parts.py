"""A small project of several packages: a meta package, a core in C, and two bindings."""

SETUPTOOLS = """
    [build-system]
    requires = ["setuptools>=77"]
    [project]
    name = "{}"
    version = "1.0"
    readme = {{text = "A part.", content-type = "text/plain"}}
    {}
    """
CORE = {
    "src/core/pyproject.toml": SETUPTOOLS.format(
        "duo-core", 'optional-dependencies = {a = [], all = ["duo-core[a]"]}'
    ),
    "src/core/setup.py": """
        from setuptools import Extension, setup
        core = Extension("duo_core", ["core.c"], include_dirs=["third_party"])
        setup(ext_modules=[core], packages=[])
        """,
    "src/core/core.c": """
        #include <Python.h>
        #include <answer.h>
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "duo_core", ANSWER};
        PyMODINIT_FUNC PyInit_duo_core(void) { return PyModule_Create(&module); }
        """,
    "src/core/third_party/answer.h": '#define ANSWER "42"\n',
}
SET = CORE | {
    "src/core/MANIFEST.in": "graft third_party\n",
    "src/meta/pyproject.toml": SETUPTOOLS.format("duo", 'optional-dependencies.b = ["duo-b>=0"]'),
    "src/b/pyproject.toml": SETUPTOOLS.format("duo-b", 'dependencies = ["Duo_CPU"]'),
    "src/c/pyproject.toml": SETUPTOOLS.format("duo-c", 'dependencies = ["duo-cpu"]'),
    "src/c/duo_c.py": "import duo_core\n",
    "src/b/duo_b.py": "from duo_core import __doc__ as ANSWER\n",
}
PARTS = {
    "meta": {"package-dir": "meta", "distribution": "duo", "pure": True},
    "core": {"package-dir": "core", "distribution": "duo-cpu"},
    "b": {
        "package-dir": "b",
        "distribution": "duo-b",
        "needs": "core",
        "sdist": False,
        "build-requires": "duo-cpu",
        "before-build": "python -c 'import duo_core'",
        "test": "python -c 'import duo_core'",
    },
}
