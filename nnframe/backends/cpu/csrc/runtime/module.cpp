// The Python module `_runtime`: memory, and prepared kernels as callable objects.
#include "launch.h"

#include <structmember.h>

#include <stdexcept>

#if NF_HAS_BFLOAT16_ASSEMBLER
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include "../../../../core/runtime/native.h"
#include "allocator.h"
#include "thread_pool.h"

namespace nf {
namespace {

Allocator& allocator = *new Allocator;  // outlives every tensor

struct Memory {
    PyObject_HEAD
    Word ptr;
    Allocator::Block block;
};

void free_memory(PyObject* object) {
    allocator.give(reinterpret_cast<Memory*>(object)->block);
    PyObject_Free(object);
}

PyMemberDef memory_members[] = {{"ptr", T_ULONGLONG, offsetof(Memory, ptr), READONLY, nullptr}, {}};

PyTypeObject memory_type = [] {
    PyTypeObject type{PyVarObject_HEAD_INIT(nullptr, 0) "nnframe.backends.cpu._runtime.Memory"};
    type.tp_basicsize = sizeof(Memory);
    type.tp_dealloc = free_memory;
    type.tp_members = memory_members;
    return type;
}();

PyObject* allocate(PyObject*, int64_t bytes, uint64_t* address) {
    Allocator::Block block = bytes < 0 ? Allocator::Block{} : allocator.take(bytes);
    if (!block.address)
        return PyErr_Format(PyExc_MemoryError,
                            "cannot allocate %lld bytes on the CPU, where tensors hold %lld "
                            "already. Check the shape, or use a smaller batch.",
                            i64(bytes), allocator.live);
    Memory* self = PyObject_New(Memory, &memory_type);
    if (!self) {
        allocator.give(block);
        return nullptr;
    }
    self->block = block;
    *address = self->ptr = Word(block.address);
    return reinterpret_cast<PyObject*>(self);
}

PyObject* call_allocate(PyObject* self, PyObject* args, PyObject*) {
    long long bytes;
    uint64_t address;
    if (PyArg_ParseTuple(args, "L", &bytes)) return allocate(self, bytes, &address);
    if (!PyErr_ExceptionMatches(PyExc_OverflowError)) return nullptr;
    return PyErr_Format(PyExc_MemoryError, "cannot allocate %S bytes.", PyTuple_GET_ITEM(args, 0));
}

PyObject* allocate_entry(PyObject*, void*) {
    return PyCapsule_New(reinterpret_cast<void*>(nf_allocate{allocate}), NF_ALLOCATE_CAPSULE,
                         nullptr);
}

PyGetSetDef allocate_attributes[] = {{"entry", allocate_entry}, {}};

// The type of the one object `allocate`.
PyTypeObject allocate_type = [] {
    PyTypeObject type{PyVarObject_HEAD_INIT(nullptr, 0) "nnframe.backends.cpu._runtime.Allocate"};
    type.tp_basicsize = sizeof(PyObject);
    type.tp_call = call_allocate;
    type.tp_getset = allocate_attributes;
    return type;
}();

PyObject* memory_stats(PyObject*, PyObject*) {
    return Py_BuildValue("{sLsLsL}", "live", allocator.live, "cached", allocator.cached, "peak",
                         allocator.peak);
}

PyObject* empty_cache(PyObject*, PyObject*) {
    allocator.empty_cache();
    Py_RETURN_NONE;
}

// The element at an address, which is stored as a T, as the Python object that `make` gives.
template <typename T, auto make>
PyObject* read(PyObject*, PyObject* address) {
    if (auto* element = static_cast<const T*>(PyLong_AsVoidPtr(address))) return make(*element);
    return PyErr_Occurred() ? nullptr : PyErr_Format(PyExc_ValueError, "cannot read address 0.");
}

int launch(PyObject* object, const uint64_t* given, Py_ssize_t count) {
    auto* self = reinterpret_cast<Launch*>(object);
    if (count != self->words) {
        PyErr_Format(PyExc_TypeError, "this kernel takes %lld words, by position, not %zd.",
                     self->words, count);
        return -1;
    }
    auto* words = reinterpret_cast<const Word*>(given);
    BadIndex bad;
    if (self->kernel->tiny) {
        bad = self->run(words, nullptr);
    } else {
        InterruptScope scope;
        bad = self->run(words, &scope);
        if (scope.was_interrupted()) return -1;
    }
    if (bad) Launch::raise(*bad);
    return bad ? -1 : 0;
}

PyObject* call_launch(PyObject* self, PyObject* const* args, size_t flags, PyObject* keywords) {
    std::vector<uint64_t> words(keywords ? 0 : PyVectorcall_NARGS(flags));
    for (size_t i = 0; i < words.size(); i++) words[i] = PyLong_AsUnsignedLongLongMask(args[i]);
    if (PyErr_Occurred() || launch(self, words.data(), words.size())) return nullptr;
    Py_RETURN_NONE;
}

PyObject* launch_entry(PyObject*, void*) {
    return PyCapsule_New(reinterpret_cast<void*>(nf_launch{launch}), NF_LAUNCH_CAPSULE, nullptr);
}

PyGetSetDef launch_attributes[] = {{"entry", launch_entry}, {}};

void free_launch(PyObject* object) {
    auto* self = reinterpret_cast<Launch*>(object);
    delete self->kernel;
    Py_DECREF(self->index_error);
    PyObject_Free(self);
}

PyMemberDef launch_members[] = {
    {"workspace", T_LONGLONG, offsetof(Launch, workspace), READONLY, nullptr},
    {"reserve", T_LONGLONG, offsetof(Launch, reserve), READONLY, nullptr},
    {},
};

PyTypeObject launch_type = [] {
    PyTypeObject type{PyVarObject_HEAD_INIT(nullptr, 0) "nnframe.backends.cpu._runtime.Launch"};
    type.tp_basicsize = sizeof(Launch);
    type.tp_dealloc = free_launch;
    type.tp_members = launch_members;
    type.tp_getset = launch_attributes;
    type.tp_flags = Py_TPFLAGS_HAVE_VECTORCALL;
    type.tp_vectorcall_offset = offsetof(Launch, call);
    type.tp_call = PyVectorcall_Call;
    return type;
}();

std::vector<i64> unpack(const char* packed, size_t bytes) {
    std::vector<i64> numbers(bytes / sizeof(i64));
    std::copy_n(packed, numbers.size() * sizeof(i64), reinterpret_cast<char*>(numbers.data()));
    return numbers;
}

PyObject* new_launch(Kernel* kernel, i64 operands, PyObject* index_error) {
    Launch* self = PyObject_New(Launch, &launch_type);
    if (!self) {
        delete kernel;
        return nullptr;
    }
    Py_INCREF(index_error);
    self->call = call_launch;
    self->kernel = kernel;
    self->index_error = index_error;
    self->workspace = Launch::has_stack_workspace(*kernel, operands) ? 0 : kernel->workspace;
    self->words = operands + (kernel->reserve > 0) + (self->workspace > 0);
    self->reserve = kernel->reserve;
    return reinterpret_cast<PyObject*>(self);
}

PyObject* prepare(PyObject*, PyObject* args) {
    PyObject *capsule, *index_error;
    const char *name, *packed;
    Py_ssize_t bytes, operands, threads;
    if (!PyArg_ParseTuple(args, "Osy#nnO", &capsule, &name, &packed, &bytes, &operands, &threads,
                          &index_error))
        return nullptr;
    auto factory = reinterpret_cast<Factory>(PyCapsule_GetPointer(capsule, FACTORY_CAPSULE));
    if (!factory) return nullptr;

    Kernel* kernel;
    try {
        std::vector<i64> numbers = unpack(packed, bytes);
        Descriptor desc{execute, interrupted, int(std::clamp<i64>(threads, 1, MAX_THREADS)),
                      numbers.data()};
        kernel = factory(name, desc);
    } catch (const std::invalid_argument& error) {
        return PyErr_Format(PyExc_ValueError, "%s: %s.", name, error.what());
    } catch (const std::exception&) {
        return PyErr_Format(PyExc_MemoryError, "%s: no memory to plan a call this large.", name);
    }
    if (!kernel) return PyErr_Format(PyExc_LookupError, "there is no CPU kernel named %s.", name);

    return new_launch(kernel, operands, index_error);
}

bool are_native(PyObject* launches) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(launches); i++)
        if (Py_TYPE(PyTuple_GET_ITEM(launches, i)) != &launch_type)
            return PyErr_Format(PyExc_TypeError, "only native kernels can be chained.");
    return true;
}

PyObject* loop(PyObject*, PyObject* args) {
    PyObject* launches;
    const char* packed;
    Py_ssize_t bytes, operands;
    if (!PyArg_ParseTuple(args, "O!y#n", &PyTuple_Type, &launches, &packed, &bytes, &operands) ||
        !are_native(launches))
        return nullptr;
    std::vector<i64> numbers = unpack(packed, bytes);
    Descriptor desc{execute, interrupted, 1, numbers.data()};
    return new_launch(make_loop(launches, desc), operands, Py_None);
}

PyObject* chain(PyObject*, PyObject* args) {
    PyObject* launches;
    const char* packed;
    Py_ssize_t bytes, interruptible = 0;
    if (!PyArg_ParseTuple(args, "O!y#|n", &PyTuple_Type, &launches, &packed, &bytes, &interruptible))
        return nullptr;
    if (!are_native(launches)) return nullptr;
    return make_chain(launches, unpack(packed, bytes), interruptible);
}

PyObject* instruction_sets(PyObject*, PyObject*) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
        if (avx512) return Py_BuildValue("[sss]", "avx512", "avx2", "baseline");
        return Py_BuildValue("[ss]", "avx2", "baseline");
    }
#endif
    return Py_BuildValue("[s]", "baseline");
}

// Linux lets a process use the tile registers only once it has asked for them.
PyObject* bfloat16_unit(PyObject*, PyObject*) {
#if NF_HAS_BFLOAT16_ASSEMBLER
    constexpr long REQUEST_PERMISSION = 0x1023, TILE_DATA = 18;
    constexpr unsigned AMX_BF16 = 1 << 22, AVX512_BF16 = 1 << 5;
    unsigned a, b, c, d;
    if (__get_cpuid_count(7, 0, &a, &b, &c, &d) && d & AMX_BF16 &&
        !syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA))
        return PyUnicode_FromString("amx");
    if (__get_cpuid_count(7, 1, &a, &b, &c, &d) && a & AVX512_BF16)
        return PyUnicode_FromString("vectors");
#endif
    Py_RETURN_NONE;
}

PyMethodDef functions[] = {
    {"memory_stats", memory_stats, METH_NOARGS, nullptr},
    {"empty_cache", empty_cache, METH_NOARGS, nullptr},
    {"read_bool", read<uint8_t, PyBool_FromLong>, METH_O, nullptr},
    {"read_uint8", read<uint8_t, PyLong_FromLong>, METH_O, nullptr},
    {"read_int32", read<int32_t, PyLong_FromLong>, METH_O, nullptr},
    {"read_int64", read<int64_t, PyLong_FromLongLong>, METH_O, nullptr},
    {"read_float32", read<float, PyFloat_FromDouble>, METH_O, nullptr},
    {"read_float64", read<double, PyFloat_FromDouble>, METH_O, nullptr},
    {"prepare", prepare, METH_VARARGS, nullptr},
    {"chain", chain, METH_VARARGS, nullptr},
    {"loop", loop, METH_VARARGS, nullptr},
    {"bfloat16_unit", bfloat16_unit, METH_NOARGS, nullptr},
    {"instruction_sets", instruction_sets, METH_NOARGS, nullptr},
    {},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_runtime", nullptr, -1, functions};

}  // namespace
}  // namespace nf

PyMODINIT_FUNC PyInit__runtime() {
    if (!nf::InterruptScope::find_main_thread()) return nullptr;
    PyObject* module = PyModule_Create(&nf::definition);
    for (PyTypeObject* type : {&nf::memory_type, &nf::launch_type, &nf::allocate_type})
        if (module && PyModule_AddType(module, type)) Py_CLEAR(module);
    PyObject* allocate = module ? PyObject_New(PyObject, &nf::allocate_type) : nullptr;
    if (module && PyModule_AddObjectRef(module, "allocate", allocate)) Py_CLEAR(module);
    Py_XDECREF(allocate);
    return module;
}
