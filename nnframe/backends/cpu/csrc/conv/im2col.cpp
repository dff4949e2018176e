// Convolution and both its gradients as one GEMM each, which uses the weight where it lies.
//
// The direct kernels pack the weight at each launch, which a few pixels cannot repay. Here the
// windows are copied instead (im2col), with zeros for the padding, and the input's gradient adds
// them back up (col2im). A pointwise convolution's pixels are its windows, so it copies nothing. It
// takes float32 and float64, one group, and a row-major weight.
#include "../gemm/gemm.h"
#include "../registry.h"
#include "geometry.h"

namespace nf {
namespace {

enum Pass { FORWARD, INPUT_GRAD, WEIGHT_GRAD };

template <class T>
class Im2col : public GemmKernel<T> {
public:
    explicit Im2col(Descriptor& desc)
        : GemmKernel<T>(desc), pass(Pass(desc.next())), shape(desc), biased(desc.list(2).back()),
          epilogue(desc), pixels(shape.pixels()), window(shape.inputs * shape.taps()),
          copies(!is_pointwise(shape.height) || !is_pointwise(shape.width)) {
        this->plan(gemm_of(nullptr, nullptr, nullptr));
        if (copies) all_windows = this->template add_workspace<T>(pixels * window);
    }

    BadIndex launch(const Word* words) const override {
        T *first = pointer<T>(words[0]), *second = pointer<T>(words[1]);
        const T* bias = biased ? pointer<T>(words[2]) : nullptr;
        words += 2 + (biased || pass == WEIGHT_GRAD);
        const Epilogue<T> fused = epilogue.bound(words);
        T* result = pointer<T>(words[0]);
        T* x = pass == FORWARD ? first : pass == INPUT_GRAD ? result : second;
        T* windows = copies ? pointer<T>(words[1], all_windows) : x;
        if (copies && pass != INPUT_GRAD) im2col(windows, x);

        Gemm<T> p = pass == FORWARD      ? gemm_of(windows, second, result)
                    : pass == INPUT_GRAD ? gemm_of(windows, second, first)
                                         : gemm_of(windows, result, first);
        const bool adds_up = copies && pass == INPUT_GRAD;
        p.bias = bias, p.epilogue = fused.empty() || adds_up ? nullptr : &fused;
        this->multiply(p, words + 1);
        if (adds_up) col2im(x, windows, fused);
        return {};
    }

private:
    Pass pass;
    ConvShape shape;
    bool biased;
    Epilogue<T> epilogue;
    i64 pixels, window;  // the windows are [pixel][input][tap]
    bool copies;
    i64 all_windows = 0;  // an offset in the workspace

    static bool is_pointwise(const Axis& axis) {
        return axis.kernel == 1 && axis.stride == 1 && !axis.padding;
    }

    // Each argument is the forward pass's array or its gradient.
    Gemm<T> gemm_of(T* windows, T* weight, T* output) const {
        const i64 outputs = shape.outputs;
        const Matrix<T> x{windows, window}, w{weight, window}, y{output, outputs};
        if (pass == FORWARD) return {y, x, w.transposed(), pixels, outputs, window};
        if (pass == INPUT_GRAD) return {x, y, w, pixels, window, outputs};
        return {w, y.transposed(), x, outputs, window, pixels};
    }

    // Calls `visit(a tap's first element in a window, its pixel's in the input)`, except in the
    // padding.
    template <class Visit>
    void each_tap(i64 pixel, const Visit& visit) const {
        const Axis &height = shape.height, &width = shape.width;
        const i64 x = pixel % width.out, y = pixel / width.out % height.out;
        const i64 top = pixel / width.out / height.out * height.size;
        const Range down = height.taps_inside(y), across = width.taps_inside(x);
        for (i64 i = down.begin; i < down.end; i++)
            for (i64 j = across.begin; j < across.end; j++)
                visit(pixel * window + i * width.kernel + j,
                      ((top + height.input(y, i)) * width.size + width.input(x, j)) * shape.inputs);
    }

    void im2col(T* windows, const T* x) const {
        this->parallel_ranges(pixels, [&](Range range) {
            const i64 taps = shape.taps(), inputs = shape.inputs;
            for (i64 pixel = range.begin; pixel < range.end; pixel++) {
                std::fill_n(windows + pixel * window, window, T(0));
                each_tap(pixel, [&](i64 to, i64 from) {
                    for (i64 c = 0; c < inputs; c++) windows[to + c * taps] = x[from + c];
                });
            }
        });
    }

    // Windows overlap, so tasks take channels.
    void col2im(T* x, const T* windows, const Epilogue<T>& fused) const {
        const i64 taps = shape.taps(), inputs = shape.inputs, tasks = this->threads;
        const i64 size = shape.images * shape.height.size * shape.width.size * inputs;
        this->parallel(tasks, [&](i64 task) {
            const Range own = partition_range(inputs, tasks, task, CACHE_LINE / sizeof(T));
            for (i64 i = own.begin; i < size; i += inputs) std::fill_n(x + i, own.size(), T(0));
            for (i64 pixel = 0; pixel < pixels; pixel++)
                each_tap(pixel, [&](i64 from, i64 to) {
                    for (i64 c = own.begin; c < own.end; c++) x[to + c] += windows[from + c * taps];
                });
            for (i64 i = own.begin; i < size && !fused.empty(); i += inputs)
                fused.apply_to(x, i, own.size());
        });
    }
};

Register conv("im2col_conv", make_floating<Im2col>);

}  // namespace
}  // namespace nf
