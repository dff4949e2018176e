// A device-side assertion: any false element of a dense bool tensor sets the device's flag.
#include "common.cuh"

NF_KERNEL assert_all(const bool* valid, bool*, int64 count, AssertFlag* assert_flag, int64 code) {
    grid_dependency_sync();
    NF_GRID_STRIDE(i, count) {
        if (valid[i]) continue;
        assert_flag->raise(code, i, count);
        return;
    }
}
