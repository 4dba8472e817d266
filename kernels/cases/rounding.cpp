#include "kernels/cases/rounding.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "base/error.h"

// Every input's magnitude lies between 1/2 and 1. So a sum of n products is at most n, and the int16 GEMM
// engines hold a bfloat16 factor exactly.
namespace ortrain::cases {
namespace {

using Bounds = std::vector<double>;

bool is_half(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }

/// The error analysis of one kernel, after Higham's "Accuracy and Stability of Numerical Algorithms".
class Analysis {
public:
    explicit Analysis(const Kernel& kernel) : inputs_(kernel.inputs), outputs_(kernel.outputs) {}

    /// Each operation is rounded as the reference rounds it, so only the order of a total is free.
    Bounds operator()(const kernel::Map& map) const {
        const std::vector<double> largest = magnitudes(map.expression);
        Bounds bounds;
        for (const auto [instruction, combine] : map.results) {
            const View& output = outputs_[bounds.size()];
            bounds.push_back(total(combine, output.size() / distinct_elements(output), largest[instruction]));
        }
        return bounds;
    }

    Bounds operator()(const kernel::MatMul& matmul) const {
        return {products(inputs_[0].shape.back() + int64_t{matmul.adds})};
    }

    /// Winograd's method is held to the bound of the plain sum that it replaces.
    Bounds operator()(const kernel::Conv& conv) const {
        using enum kernel::Conv::Pass;
        if (conv.pass == WeightGradient) return {products(inputs_[1].size() / inputs_[1].shape[1])};
        return {products(inputs_[0].shape[1] / conv.groups * element_count(conv.window.size))};
    }

    /// To first order. `weight` and `slope` are the relative errors of a softmax weight and of its score's
    /// gradient. A query's weights add up to 1, so a key's add up to the number of queries at most.
    Bounds operator()(const kernel::Attention& attention) const {
        constexpr int exp_roundings = 10;
        const int64_t width = inputs_[0].shape.back();
        const int64_t value_width = inputs_[2].shape.back();
        const int64_t queries = inputs_[3].shape.end()[-2];
        const int64_t keys = inputs_[3].shape.back();
        // A score is scaled, takes its bias, and loses the row's maximum, which may double it.
        const double score = gamma(width + 4) * (attention.scale * width + 1);
        const double weight = 2 * (score + gamma(exp_roundings)) + gamma(keys + 1);
        if (attention.pass == kernel::Attention::Pass::Forward) return {weight + gamma(keys)};

        const double slope = 2 * weight + gamma(value_width + keys + 3);
        const double largest_slope = 2 * attention.scale * value_width;
        return {(slope + gamma(keys)) * largest_slope, (slope + gamma(queries)) * largest_slope * queries,
                (weight + gamma(queries)) * queries};
    }

    /// An average may multiply by a rounded reciprocal.
    Bounds operator()(const kernel::Pool& pool) const {
        using enum kernel::Pool::Pass;
        const int64_t taps = element_count(pool.window.size);
        if (pool.pass == Average || pool.pass == AverageGradient) return {gamma(taps + 2)};
        return {total(pool.pass == MaxGradient ? Combine::Sum : Combine::Max, taps)};
    }

    Bounds operator()(const kernel::Scatter& scatter) const {
        return {total(scatter.combine, 1 + inputs_[1].size())};
    }

    Bounds operator()(const kernel::Cumulate& cumulate) const {
        return {total(cumulate.combine, inputs_[0].shape[1])};
    }

    /// The other kinds compute nothing that rounds.
    Bounds operator()(const auto& /*kind*/) const { return {0}; }

private:
    /// The relative error after n roundings. In float64 the reference's own count too.
    double gamma(int64_t n) const {
        const bool is_double = outputs_[0].dtype == DType::F64;
        const double error = n * (is_double ? 2 * unit_roundoff(DType::F64) : unit_roundoff(DType::F32));
        return error / (1 - error);
    }

    double total(Combine combine, int64_t terms, double largest = 1) const {
        if (combine == Combine::Sum) return gamma(terms - 1) * terms * largest;
        return combine == Combine::Product ? gamma(terms - 1) * std::pow(largest, terms) : 0;
    }

    /// Beside a half, a float32 factor may be rounded to it: by half a unit in the last place.
    double products(int64_t terms) const {
        const DType a = inputs_[0].dtype;
        const DType b = inputs_[1].dtype;
        const double factor = a == b ? 0 : unit_roundoff(is_half(a) ? a : b) / 2;
        return (gamma(terms) + factor) * terms;
    }

    /// The most that each instruction's value can be.
    static std::vector<double> magnitudes(const Expression& expression) {
        std::vector<double> largest;
        for (const Instruction& step : expression) {
            const auto operand = [&](int k) { return k < arity(step.op) ? largest[step.operands[k]] : 0; };
            switch (step.kind) {
                case Instruction::Kind::Load: largest.push_back(is_integer(step.dtype) ? 3 : 1); break;
                case Instruction::Kind::Literal:
                    largest.push_back(std::abs(load_number(step.dtype, step.literal.data())));
                    break;
                case Instruction::Kind::Total:
                    bug("a case of real numbers has a total with no error analysis");
                case Instruction::Kind::Apply:
                    largest.push_back(magnitude(step.op, operand(0), operand(1), operand(2)));
            }
        }
        return largest;
    }

    static double magnitude(ScalarOp op, double a, double b, double c) {
        using enum ScalarOp;
        if (op == Add || op == Sub) return a + b;
        if (op == Mul) return a * b;
        if (op == Sign || is_comparison(op)) return 1;
        if (std::ranges::count(std::array{Cast, Neg, Abs, Relu, Max, Min, Where}, op) == 0)
            bug("a case of real numbers has an operation with no error analysis");
        return std::max({a, b, c});
    }

    const std::vector<View>& inputs_;
    const std::vector<View>& outputs_;
};

/// A prime number of them, so that no row repeats another.
std::vector<double> real_numbers(std::minstd_rand& random) {
    std::vector<double> values(1009);
    for (double& value : values) {
        const double unit = static_cast<double>(random()) / std::minstd_rand::max();
        value = unit < 0.5 ? unit - 1 : unit;
    }
    return values;
}

}  // namespace

double unit_roundoff(DType dtype) {
    switch (dtype) {
        case DType::F64: return 0x1p-53;
        case DType::F32: return 0x1p-24;
        case DType::F16: return 0x1p-11;
        case DType::BF16: return 0x1p-8;
        default: return 0;
    }
}

Cases with_rounding_bounds(Cases cases) {
    std::minstd_rand random;
    for (Case& test : cases) {
        for (int i = 0; i < std::ssize(test.kernel.inputs); ++i) {
            if (is_float(test.kernel.inputs[i].dtype)) test.values[i] = real_numbers(random);
        }
        test.bounds = std::visit(Analysis(test.kernel), test.kernel.kind);
        test.kernel.origin += ", within its rounding";
    }
    return cases;
}

}  // namespace ortrain::cases
