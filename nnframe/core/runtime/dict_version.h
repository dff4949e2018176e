/* A number for each watched dict, which changes when the dict does, or is freed. */
#pragma once

#include <Python.h>
#include <stdint.h>

#if PY_VERSION_HEX < 0x030C0000

/* Python 3.11 keeps such a number in every dict. */
static int nf_watch_dict(PyObject* dict) { return 0; }
static uint64_t nf_dict_version(PyObject* dict) { return ((PyDictObject*)dict)->ma_version_tag; }

#else

/* Later ones call a watcher. Dicts whose addresses hash alike share a count of their changes. */
#define NF_HASH_BITS 13
static uint64_t nf_changes[1 << NF_HASH_BITS];

static uint64_t* nf_changes_of(PyObject* dict) {
  return &nf_changes[(uint64_t)(uintptr_t)dict * 0x9E3779B97F4A7C15ULL >> (64 - NF_HASH_BITS)];
}

static int nf_count_change(PyDict_WatchEvent event, PyObject* dict, PyObject* key, PyObject* value) {
  ++*nf_changes_of(dict);
  return 0;
}

/* Returns 0, or -1 if other libraries have taken all of Python's watchers. */
static int nf_watch_dict(PyObject* dict) {
  static int watcher = -1;
  if (watcher < 0) watcher = PyDict_AddWatcher(nf_count_change);
  if (watcher >= 0 && PyDict_Watch(watcher, dict) == 0) return 0;
  PyErr_Clear();
  return -1;
}

static uint64_t nf_dict_version(PyObject* dict) { return *nf_changes_of(dict); }

#endif
