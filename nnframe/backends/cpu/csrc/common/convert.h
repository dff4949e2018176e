// Conversions between matrices whose dtypes are only known at run time.
#pragma once

#include "matrix.h"

namespace nf {

// In the order of nnframe.core.dtypes.REAL.
enum DType { BOOL, UINT8, INT8, INT16, INT32, INT64, FLOAT16, BFLOAT16, FLOAT32, FLOAT64 };

constexpr i64 item_size(DType dtype) {
    constexpr i64 sizes[] = {1, 1, 1, 2, 4, 8, 2, 2, 4, 8};
    return sizes[dtype];
}

struct UntypedMatrix {
    void* data;
    i64 row_stride, column_stride = 1;
};

// Converts between any two dtypes, with any strides. Each pair of dtypes has one loop, over
// contiguous elements. Other layouts are gathered before it, or scattered after it.
class Convert {
public:
    using Run = void (*)(void* to, const void* from, i64 count);

    Convert() = default;
    Convert(DType to, DType from);

    void operator()(UntypedMatrix to, UntypedMatrix from, i64 rows, i64 columns) const;
    explicit operator bool() const { return to_size; }

private:
    Run run = nullptr;  // or null for a copy
    i64 to_size = 0, from_size = 0;

    void through_buffers(UntypedMatrix to, UntypedMatrix from, i64 rows, i64 columns) const;
};

}  // namespace nf
