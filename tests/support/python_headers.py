"""Small imitations of the headers of Python, pybind11 and torch, and kernel files that use them.

The real headers take minutes to compile.
"""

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
        inline int Py_Check(int value) {{ return value; }}
        }}
        """


_LIBRARIES = {
    "torch/include/pybind11/pybind11.h": """
        #pragma once
        #include <Python.h>
        namespace pybind11 {
        struct object { PyObject value; };
        struct args : object {};
        struct arg { arg(const char *) {} };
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
        #include <torch/all.h>
        namespace py = pybind11;
        struct THPDevice { PyObject head; };
        namespace torch {
        constexpr int rank(int) { return sizeof(THPDevice); }
        constexpr int weight(Tensor) { return sizeof(THPDevice); }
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


SOURCE = """
    {first}
    #include <torch/extension.h>
    {second}
    namespace {{
    __device__ int calls;
    template <int N> __global__ void scale(float *x, int py) {{ x[py] *= N + calls++; }}
    }}
    template <int N> void launch(torch::Tensor tensor) {{ scale<N><<<1, 1>>>(tensor.data, 0); }}
    void run(torch::Tensor tensor) {{ launch<{value}>(tensor); }}
    {last}
    """


def source(first="", second="", value="1", block=None):
    last = "" if block is None else f"PYBIND11_MODULE(tiny, m) {{\n{block}\n}}"
    return SOURCE.replace("\n    ", "\n").format(first=first, second=second, value=value, last=last)


def where(condition):
    return source(second=f"#if {condition}\n#define N_ 2\n#else\n#define N_ 3\n#endif", value="N_")


SAME_KERNELS = {
    "no-bindings": source(),
    "alias": source(second="namespace py = pybind11;"),
    "bindings": source(block='m.def("run", &run, "Like Py_Check }", py::arg("m"));'),
    "kernel-of-a-binding": source(block='m.def("seven", &launch<7>);'),
    "device-lambda": source(
        second="template <typename F> __global__ void each(F step) { step(); }\n"
        "void fill(float *x) { each<<<1, 1>>>([=] __device__() { *x = 1; }); }"
    ),
    "lambda": source(block='m.def("f", +[](torch::Tensor tensor) { launch<8>(tensor); });'),
}
OTHER_KERNELS = {
    "version": where("PY_VERSION_HEX >= 0x030c0000"),
    "ifdef": where("defined(Py_NEW_FEATURE)"),
    "has-include": where("__has_include(<newer.h>)"),
    "one-arch": where("PY_MINOR_VERSION == 12 && __CUDA_ARCH__ == 900"),
    "type": source(value="sizeof(PyObject)"),
    "tag": source(value="sizeof(_object)"),
    "enumerator": source(value="PYMEM_SECOND"),
    "pointer-typedef": source(value="sizeof(*getter())"),
    "pybind11-type": source(value="sizeof(py::object)"),
    "using-namespace": source(second="using namespace pybind11;", value="sizeof(object)"),
    "torch-type": source(value="sizeof(THPDevice)"),
    "overload": source(value="torch::rank(0)"),
    "earlier-alias": source(first="typedef struct _object Early;", value="sizeof(Early)"),
    "earlier-template": source(
        first="template <typename T> constexpr int early(T value) { return weight(value); }",
        value="early(torch::Tensor{})",
    ),
    "through-torch": source(value="sizeof(*tensor.pyobj)"),
    "like-an-annotation": source(block='m.def("f", &launch<sizeof(0, py::args())>);'),
    "type-in-binding": source(block='m.def("f", &launch<sizeof(py::object)>);'),
    "module-in-binding": source(block='m.def("f", &launch<sizeof(m)>);'),
    "version-in-binding": source(block='m.def("f", &launch<PY_MINOR_VERSION>);'),
}
# No name shows this use of Python. The compiler finds it, because the type is then incomplete.
HIDDEN_USE = {"hidden": source(value="sizeof(*tensor.owner)")}
