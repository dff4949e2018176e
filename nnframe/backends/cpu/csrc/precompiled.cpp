// The system headers that setup.py precompiles for the kernels. Parsing them anew for each file
// would take a third of the build.
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

#if defined(__x86_64__)
#include <immintrin.h>
#endif
