// An assertion: any false element of a dense bool tensor sets the device's flag.
#include "common.cuh"

NF_KERNEL assert_all(const bool* valid, bool*, int64 count, Fault* fault, int64 code) {
    follow();
    NF_EACH(i, count) {
        if (valid[i]) continue;
        fault->raise(code, i, count);
        return;
    }
}
