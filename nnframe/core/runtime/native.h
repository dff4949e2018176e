/* The C entry points through which the dispatcher launches and allocates, on every device.
 *
 * A launch or an allocator is a Python callable. If it is written in C, its attribute `entry` is a
 * capsule of one of these functions, which gets the callable as `self`. The caller holds the GIL.
 */
#pragma once

#include <Python.h>
#include <stdint.h>

#define NF_LAUNCH_CAPSULE "nnframe.launch"
#define NF_ALLOCATE_CAPSULE "nnframe.allocate"

/* Returns 0, or -1 with an exception set. */
typedef int (*nf_launch)(PyObject* self, const uint64_t* words, Py_ssize_t count);

/* Returns the memory's owner and stores its address, or returns NULL with an exception set. */
typedef PyObject* (*nf_allocate)(PyObject* self, int64_t nbytes, uint64_t* address);
