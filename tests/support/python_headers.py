"""Small imitations of the headers of Python, pybind11 and torch. The real ones take minutes."""

PYTHONS = ("3.11", "3.12")


def _python_header(version):
    minor = int(version.removeprefix("3."))
    return f"""
        #pragma once
        #define PY_VERSION_HEX 0x03{minor:02x}0000
        #define PY_MINOR_VERSION {minor}
        {"#define Py_NEW_FEATURE" if minor >= 12 else "#include <sys/time.h>"}
        extern "C" {{
        typedef struct _object {{ long count[{minor}]; }} PyObject;
        enum {{ PYMEM_FIRST = {minor}, PYMEM_SECOND }};
        typedef char (*getter)[{minor}];
        int Py_Check(int);
        }}
        """


_LIBRARIES = {
    "torch/include/pybind11/pybind11.h": """
        #pragma once
        #include <Python.h>
        namespace pybind11 {
        struct object { PyObject value; };
        struct arg { arg(const char *); };
        struct module_ {
            PyObject value;
            template <typename F, typename... Extra>
            void def(const char *, F function, Extra...) { Py_Check(sizeof value + !function); }
        };
        }
        #define PYBIND11_MODULE(name, variable) \\
            void pybind11_init_##name(pybind11::module_ &); \\
            extern "C" int PyInit_##name() { return Py_Check(PY_MINOR_VERSION); } \\
            void pybind11_init_##name(pybind11::module_ &variable)
        """,
    "torch/include/torch/all.h": """
        #pragma once
        struct _object;
        using PyObject = _object;
        namespace torch {
        struct Tensor { float *data; PyObject *pyobj, *owner; };
        template <typename T> constexpr int rank(T) { return 1; }
        }
        """,
    "torch/include/torch/csrc/Device.h": """
        #pragma once
        #include <pybind11/pybind11.h>
        namespace py = pybind11;
        struct THPDevice { PyObject head; };
        namespace torch {
        constexpr int rank(int) { return sizeof(THPDevice); }
        }
        """,
    "torch/include/torch/extension.h": """
        #include <torch/all.h>
        #include <torch/csrc/Device.h>
        """,
}

HEADERS = _LIBRARIES | {
    f"include/python{version}/Python.h": _python_header(version) for version in PYTHONS
}
HEADERS["include/python3.12/newer.h"] = ""


def include_flags(python):
    return f"-Itorch/include -Iinclude/python{python}"
