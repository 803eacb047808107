#include <Python.h>

static PyObject* python_version(PyObject*, PyObject*) { return PyLong_FromLong(PY_MINOR_VERSION); }

static PyMethodDef methods[] = {{"python_version", python_version, METH_NOARGS}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_heavy", nullptr, 0, methods};

PyMODINIT_FUNC PyInit__heavy() { return PyModuleDef_Init(&module); }
