#include "transform/quantized_matmuls.h"

#include <catch2/generators/catch_generators.hpp>

#include "ops/dequantize.h"
#include "ops/testing.h"
#include "runtime/testing.h"

namespace ortrain {
namespace {

using testing::Bench;

TEST_CASE_METHOD(Bench, "a matmul reads quantized weights as their formula gives them") {
    constexpr int64_t rows = 70;
    constexpr int64_t columns = 410;  // two blocks of the depth, the second beginning within a vector
    const auto [quantization, dtype] =
        GENERATE(table<Quantization, DType>({{{4, columns, 1, 32}, DType::U8},
                                             {{2, columns, 1, 16}, DType::U8},
                                             {{8, columns, rows, 1}, DType::I8},
                                             {{8, columns, 8, 1}, DType::U8},
                                             {{8, columns, 1, columns}, DType::I8}}));
    const bool transposes = GENERATE(false, true);
    CAPTURE(quantization.bits, quantization.block_rows, transposes);

    const Tensor codes(dtype, {rows, divide_up(columns * quantization.bits, 8)});
    for (std::byte& byte : codes.bytes()) byte = static_cast<std::byte>(generator());
    const Extents blocks{divide_up(rows, quantization.block_rows),
                         divide_up(columns, quantization.block_columns)};
    const auto numbers = [&](const Extents& shape, double high) {
        return constant(graph, evaluate(random(shape, 0, high), feeds).cast(DType::F32));
    };
    Value b = dequantize(constant(graph, codes), numbers(blocks, std::exp2(-quantization.bits)),
                         numbers(blocks, 3), quantization);
    if (transposes) b = matrix_transpose(b);
    const Value a = cast(random({5, b.dim(0).constant()}), DType::F32);
    const Value wanted = feed(Tensor::of<bool>({5}, {true, false, true, false, false}));
    const Value masked = graph.add(op::MaskedMatMul{}, {a, b, wanted}) + numbers({1, b.dim(1).constant()}, 1);

    for (const Value y : {matmul(a, b), where(unsqueeze(wanted, {1}), masked, 0)}) {
        const Value fused = fuse_dequantization(Values{y}).front();
        REQUIRE(fused != y);
        CHECK(testing::worst_error(evaluate(fused, feeds, {"cpu", 3}).numbers(), values_of(y)) < 1e-5);
    }
}

}  // namespace
}  // namespace ortrain
