// How a kernel gets the name that Python asks for it by.
#pragma once

#include "kernel.h"

namespace nf {

using Maker = Kernel* (*)(Descriptor&);

struct Register {
    Register(const char* name, Maker maker);
};

template <class K, auto... OPTIONS>
Kernel* make(Descriptor& desc) {
    return new K(desc, OPTIONS...);
}

// For a kernel on floats or on doubles, whose recipe starts with the size of an element.
// Static, or GCC would take two files' private templates of one name for the same.
template <template <class> class K, auto... OPTIONS>
static Kernel* make_floating(Descriptor& desc) {
    return desc.next() == sizeof(float) ? make<K<float>, OPTIONS...>(desc)
                                          : make<K<double>, OPTIONS...>(desc);
}

// A launch's word as a pointer, `offset` bytes further on.
template <class T>
T* pointer(Word word, i64 offset = 0) {
    return reinterpret_cast<T*>(word + offset);
}

}  // namespace nf
