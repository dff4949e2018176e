// The kernel registry. A static `Register` object binds a name to a kernel's constructor.
#pragma once

#include "kernel.h"

namespace nf {

using Constructor = Kernel* (*)(Descriptor&);

struct Register {
    Register(const char* name, Constructor constructor);
};

template <class K, auto... OPTIONS>
Kernel* make(Descriptor& desc) {
    return new K(desc, OPTIONS...);
}

// Constructs K<float> or K<double>, by the element size that the descriptor starts with. It is
// static, or GCC would merge the instances for same-named templates in two anonymous namespaces.
template <template <class> class K, auto... OPTIONS>
static Kernel* make_floating(Descriptor& desc) {
    return desc.next() == sizeof(float) ? make<K<float>, OPTIONS...>(desc)
                                        : make<K<double>, OPTIONS...>(desc);
}

// Converts a launch argument to a pointer, `offset` bytes further on.
template <class T>
T* pointer(Word word, i64 offset = 0) {
    return reinterpret_cast<T*>(word + offset);
}

}  // namespace nf
