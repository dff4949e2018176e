// How a kernel gets the name that Python asks for it by.
#pragma once

#include "kernel.h"

namespace nf {

using Maker = Kernel* (*)(Recipe&);

struct Register {
    Register(const char* name, Maker maker);
};

template <class K, auto... OPTIONS>
Kernel* make(Recipe& recipe) {
    return new K(recipe, OPTIONS...);
}

// For a kernel on floats or on doubles, whose recipe starts with the size of an element.
// Static, or GCC would take two files' private templates of one name for the same.
template <template <class> class K, auto... OPTIONS>
static Kernel* make_floating(Recipe& recipe) {
    return recipe.next() == sizeof(float) ? make<K<float>, OPTIONS...>(recipe)
                                          : make<K<double>, OPTIONS...>(recipe);
}

// A launch's word as a pointer, `offset` bytes further on.
template <class T>
T* pointer(Word word, i64 offset = 0) {
    return reinterpret_cast<T*>(word + offset);
}

}  // namespace nf
