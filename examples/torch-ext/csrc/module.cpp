// Importing this empty module registers the operators. It is the only file that includes
// Python's headers, so the compile cache can reuse the other files for every Python version.
#include <Python.h>

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C"};

PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&definition); }
