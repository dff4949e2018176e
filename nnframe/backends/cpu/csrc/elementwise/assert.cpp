// An assertion: the launch fails at the first false element of a dense bool tensor.
#include "../registry.h"

namespace nf {
namespace {

class Assertion : public Kernel {
public:
    explicit Assertion(Descriptor& desc) : Kernel(desc), count(desc.next()) {
        expect_cycles(count / 16.0);
    }

    BadIndex launch(const Word* words) const override {
        const char* valid = pointer<char>(words[0]);
        const void* first = std::memchr(valid, 0, count);
        return first ? BadIndex(static_cast<const char*>(first) - valid) : BadIndex();
    }

private:
    i64 count;
};

Register assertion("assert", make<Assertion>);

}  // namespace
}  // namespace nf
