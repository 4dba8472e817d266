#include "kernels/reference/loops.h"

namespace ortrain::reference {

/// MatMul::skip is only a hint, which this provider ignores.
void run(const kernel::MatMul& matmul, const Call& call) {
    const Input a = call.input(0);
    const Input b = call.input(1);
    const int rows = a.view.rank() - 2;
    const int columns = rows + 1;
    Extents in_a;
    Extents in_b;
    tabulate(call.output(), [&](const Extents& index) {
        in_a = in_b = index;
        in_a[columns] = in_b[rows] = 0;
        const Scalar addend = matmul.adds ? call.input(2).at(index) : Scalar{};
        const int64_t depth = a.view.shape[columns];
        return depth == 0 ? addend : add_products(addend, {a, in_a, columns}, {b, in_b, rows}, depth);
    });
}

}  // namespace ortrain::reference
