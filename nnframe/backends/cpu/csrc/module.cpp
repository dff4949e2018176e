// The Python module of one instruction set's kernels. The build names it in NF_MODULE.
#include <Python.h>

#include <map>
#include <string>

#include "registry.h"

namespace nf {

static std::map<std::string, Constructor>& constructors() {
    static std::map<std::string, Constructor> all;
    return all;
}

Register::Register(const char* name, Constructor constructor) {
    constructors()[name] = constructor;
}

static Kernel* factory(const char* name, Descriptor& desc) {
    auto found = constructors().find(name);
    return found == constructors().end() ? nullptr : found->second(desc);
}

}  // namespace nf

#define NF_JOIN(a, b) a##b
#define NF_INIT(name) NF_JOIN(PyInit_, name)

PyMODINIT_FUNC NF_INIT(NF_MODULE)() {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "kernels", nullptr, -1};
    PyObject* module = PyModule_Create(&definition);
    PyObject* capsule =
        PyCapsule_New(reinterpret_cast<void*>(nf::factory), nf::FACTORY_CAPSULE, nullptr);
    if (module && PyModule_AddObjectRef(module, "factory", capsule)) Py_CLEAR(module);
    Py_XDECREF(capsule);
    return module;
}
