#include "kernels/cuda/map_code.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <cmath>

#include "kernels/cuda/recipe.h"

namespace ortrain::cuda {
namespace {

using enum ScalarOp;

// A spelling has {0}, {1} and {2} for the operands, and {3} for the "f" of float32's functions.

std::string float_spelling(ScalarOp op) {
    switch (op) {
        case Neg: return "-{0}";
        case Abs: return "fabs{3}({0})";
        case Round: return "rint{3}({0})";
        case Sigmoid: return "1 / (1 + exp{3}(-{0}))";
        case Add: return "{0} + {1}";
        case Sub: return "{0} - {1}";
        case Mul: return "{0} * {1}";
        case Div: return "{0} / {1}";
        case Pow: return "pow{3}({0}, {1})";
        case Rem: return "fmod{3}({0}, {1})";
        default: break;
    }
    ensure(needs_floats(op), "a function of bits was applied to floats");
    std::string name(format_as(op));  // the others have C's names
    name[0] = static_cast<char>(std::tolower(name[0]));
    return name + "{3}({0})";
}

std::string integer_spelling(ScalarOp op) {
    switch (op) {
        case Neg: return "negate({0})";
        case Abs: return "absolute({0})";
        case Not: return "!{0}";
        case Add: return "add({0}, {1})";
        case Sub: return "subtract({0}, {1})";
        case Mul: return "multiply({0}, {1})";
        case Div: return "quotient({0}, {1})";
        case Pow: return "power({0}, {1})";
        case Rem: return "rest({0}, {1})";
        case And: return "{0} & {1}";
        case Or: return "{0} | {1}";
        case Xor: return "{0} ^ {1}";
        default: bug("a function of floats was applied to integers");
    }
}

std::string spelling(ScalarOp op, DType dtype) {
    switch (op) {
        case Sign: return "sign({0})";
        case Relu: return "relu({0})";
        case Max: return "larger({0}, {1})";
        case Min: return "smaller({0}, {1})";
        case Equal: return "{0} == {1}";
        case Less: return "{0} < {1}";
        case LessOrEqual: return "{0} <= {1}";
        case Where: return "{0} ? {1} : {2}";
        default: return is_float(dtype) ? float_spelling(op) : integer_spelling(op);
    }
}

/// An fp16 or bf16 is held as a float that may have more bits, until something like this rounds it.
std::string rounded(DType dtype, const std::string& value) {
    return fmt::format(fmt::runtime(is_fp16_or_bf16(dtype) ? "widen(cast<{}>({}))" : "cast<{}>({})"),
                       type_name(dtype), value);
}

std::string literal_code(const Instruction& literal) {
    if (is_float(literal.dtype))
        return real_code(wide(literal.dtype), load_number(literal.dtype, literal.literal.data()));
    return fmt::format("{}({}ULL)", type_name(literal.dtype),
                       static_cast<uint64_t>(load_integer(literal.dtype, literal.literal.data())));
}

std::string application_code(const Expression& expression, const Instruction& step) {
    const auto operand = [&](int k) { return fmt::format("t{}", step.operands[k]); };
    const DType from = expression[step.operands[0]].dtype;
    if (step.op == Cast)
        return rounded(step.dtype, is_fp16_or_bf16(from) ? rounded(from, operand(0)) : operand(0));
    if (step.op == Pow && is_float(from)) {  // as norms and GELU have it
        const Instruction& exponent = expression[step.operands[1]];
        const double value =
            exponent.kind == Instruction::Kind::Literal ? load_number(from, exponent.literal.data()) : 0;
        if (value == 2) return fmt::format("{0} * {0}", operand(0));
        if (value == 3 && from != DType::F64) return fmt::format("{0} * {0} * {0}", operand(0));
    }
    return fmt::format(fmt::runtime(spelling(step.op, from)), operand(0), operand(1), operand(2),
                       from == DType::F64 ? "" : "f");
}

}  // namespace

std::vector<std::string> expression_code(const Expression& expression,
                                         const std::vector<std::string>& inputs) {
    std::vector<std::string> statements;
    for (const Instruction& step : expression) {
        std::string value;
        switch (step.kind) {
            case Instruction::Kind::Load: value = inputs[step.operands[0]]; break;
            case Instruction::Kind::Literal: value = literal_code(step); break;
            case Instruction::Kind::Apply: value = application_code(expression, step); break;
            case Instruction::Kind::Total: value = fmt::format("total{}", statements.size());
        }
        statements.push_back(
            fmt::format("const {} t{} = {};", type_name(wide(step.dtype)), statements.size(), value));
    }
    return statements;
}

Launch map_launch(const kernel::Map& map, const std::vector<View>& views, const Grid& grid,
                  std::string body) {
    const bool only_moves =
        std::ranges::all_of(map.expression,
                            [](const Instruction& step) {
                                return step.sources().empty() ||
                                       (step.kind == Instruction::Kind::Apply && step.op == Cast);
                            }) &&
        std::ranges::count(map.results, Combine::Replace, &kernel::Map::Result::combine) ==
            std::ssize(map.results);
    Launch launch{"map", {}, grid, "map.cuh", std::move(body)};
    launch.about = only_moves ? DeviceLaunch{"copy", DeviceLaunch::Kind::Copy}
                              : DeviceLaunch{"map", DeviceLaunch::Kind::Map};
    const size_t inputs = views.size() - map.results.size();
    for (size_t i = 0; i < views.size(); ++i) {
        launch.arguments.push_back(i < inputs ? reading(fmt::format("in{}", i), views[i])
                                              : writing(fmt::format("out{}", i - inputs), views[i]));
        launch.about.bytes += bytes_of(views[i]);
    }
    return launch;
}

std::string real_code(DType dtype, double value) {
    if (dtype == DType::F32) value = static_cast<float>(value);
    if (std::isfinite(value)) return fmt::format("{:a}{}", value, dtype == DType::F32 ? "F" : "");
    return fmt::format("{}(__uint_as_float({:#x}))", type_name(dtype),
                       std::bit_cast<uint32_t>(static_cast<float>(value)));
}

std::string_view combine_name(Combine combine) {
    static constexpr std::array names{"Replace", "Sum", "Product", "Max", "Min"};
    return names.at(static_cast<size_t>(combine));
}

}  // namespace ortrain::cuda
