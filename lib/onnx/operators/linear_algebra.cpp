// Matmuls, Einsum and the determinant.

#include <algorithm>
#include <cctype>

#include "base/joined.h"
#include "onnx/operators/formulas.h"
#include "onnx/operators/table.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

/// An Einsum's name for each axis: a letter, or for the axes of an ellipsis ..., -2, -1.
using Labels = std::vector<int>;

struct Term {
    Value value;
    Labels labels;
};

bool has(const Labels& labels, int label) { return std::ranges::count(labels, label) > 0; }

int position(const Labels& labels, int label) {
    return static_cast<int>(std::ranges::find(labels, label) - labels.begin());
}

Labels without(Labels labels, const Labels& others) {
    std::erase_if(labels, [&](int label) { return has(others, label); });
    return labels;
}

Labels among(const Labels& labels, const Labels& others) { return without(labels, without(labels, others)); }

Labels parse_labels(std::string_view text, int ellipsis_axes) {
    Labels labels;
    const size_t ellipsis = text.find("...");
    for (size_t i = 0; i < text.size(); i += i == ellipsis ? 3 : 1) {
        if (i == ellipsis) {
            labels = joined(labels, axis_range(-std::max(ellipsis_axes, 0), 0));
        } else {
            require(std::isalpha(static_cast<unsigned char>(text[i])) != 0, "'{}' is not an Einsum term",
                    text);
            labels.push_back(text[i]);
        }
    }
    return labels;
}

Term parse_term(std::string_view text, Value value) {
    const Labels labels = parse_labels(text, value.rank() - (static_cast<int>(text.size()) - 3));
    require(std::ssize(labels) == value.rank(), "'{}' does not fit {}", text, value.type());
    return {value, labels};
}

/// The ellipsis, then the letters that occur once, in alphabetical order.
Labels implicit_output(Labels all, int ellipsis_axes) {
    std::ranges::sort(all);
    Labels output = axis_range(-ellipsis_axes, 0);
    for (const int label : all) {
        if (label >= 0 && std::ranges::count(all, label) == 1) output.push_back(label);
    }
    return output;
}

/// Replaces each pair of axes with one label by their diagonal.
Term take_diagonals(Term term) {
    for (int axis = term.value.rank() - 1; axis > 0; --axis) {
        const int first = position(term.labels, term.labels[axis]);
        if (first == axis) continue;
        const auto side = unify(term.value.dim(first), term.value.dim(axis));
        require(side.has_value(), "a diagonal needs two axes of one extent");
        const Value matrix = flatten(move_axis(term.value, axis, first + 1), first, first + 2);
        term.value =
            side->is_constant()
                ? slice(matrix, first, 0, *side, side->constant() + 1)
                : gather(matrix, iota(matrix.graph(), *side) * dim_value(matrix.graph(), *side + 1), first);
        term.labels.erase(term.labels.begin() + axis);
    }
    return term;
}

/// The term with its axes in that order. The others are summed over.
Value arranged(const Term& term, const Labels& order) {
    Axes summed;
    for (const int label : without(term.labels, order)) summed.push_back(position(term.labels, label));
    const Labels remaining = among(term.labels, order);
    Axes axes;
    for (const int label : order) axes.push_back(position(remaining, label));
    return transpose(squeeze(reduce_sum(term.value, summed), summed), axes);
}

/// The product of two terms as one batched matmul, summed over the labels that are not needed later.
Term contract(const Term& a, const Term& b, const Labels& needed) {
    Labels inner = without(among(a.labels, b.labels), needed);
    const auto extent = [](const Term& term, int label) {
        return term.value.dim(position(term.labels, label));
    };
    // Where one side broadcasts, the other is summed on its own.
    std::erase_if(inner, [&](int label) { return extent(a, label) == 1 || extent(b, label) == 1; });
    const Labels batch = among(among(a.labels, b.labels), needed);
    const Labels rows = among(without(a.labels, b.labels), needed);
    const Labels columns = among(without(b.labels, a.labels), needed);
    const int first = static_cast<int>(batch.size());
    const auto matrices = [&](const Term& term, const Labels& down, const Labels& across) {
        const Value x = arranged(term, joined(joined(batch, down), across));
        const int middle = first + static_cast<int>(down.size());
        return flatten(flatten(x, middle, x.rank()), first, middle);
    };
    const Value left = matrices(a, rows, inner);
    const Value right = matrices(b, inner, columns);
    const Value result = inner.empty() ? left * right : matmul(left, right);
    Shape shape(result.shape().begin(), result.shape().begin() + first);
    for (const int label : rows) shape.push_back(extent(a, label));
    for (const int label : columns) shape.push_back(extent(b, label));
    return {reshape(result, shape), joined(joined(batch, rows), columns)};
}

Value einsum(Call& call) {
    std::string equation = call.text("equation");
    std::erase(equation, ' ');
    const size_t arrow = equation.find("->");
    const std::string operands = equation.substr(0, arrow) + ',';
    require(std::ranges::count(operands, ',') == call.input_count(), "'{}' needs a term for each input",
            equation);

    std::vector<Term> terms;
    Labels all;
    size_t start = 0;
    for (const Value x : call.inputs()) {
        const size_t comma = operands.find(',', start);
        const Term term = parse_term(operands.substr(start, comma - start), x);
        all = joined(all, term.labels);
        terms.push_back(take_diagonals(term));
        start = comma + 1;
    }
    const int ellipsis_axes = -std::ranges::min(joined(all, {0}));
    const Labels output = arrow == std::string::npos
                              ? implicit_output(all, ellipsis_axes)
                              : parse_labels(equation.substr(arrow + 2), ellipsis_axes);
    for (const int label : output) {
        require(has(all, label) && std::ranges::count(output, label) == 1,
                "each letter of the output of '{}' must come from an input, and occur once", equation);
    }

    Term result = terms.front();
    for (size_t i = 1; i < terms.size(); ++i) {
        Labels needed = output;
        for (size_t later = i + 1; later < terms.size(); ++later)
            needed = joined(needed, terms[later].labels);
        result = contract(result, terms[i], needed);
    }
    return arranged(result, output);
}

/// Moves one row or column of each matrix to the front. `index` has the shape [..., 1, 1].
Value bring_to_front(Value matrices, Value index, int axis) {
    const Value at = positions(matrices.graph(), matrices.shape(), axis);
    const Value order = where(equal(at, 0), index, where(at <= index, at - 1, at));
    return gather_elements(matrices, expand(order, matrices.shape()), axis);
}

/// Elimination with complete pivoting. That leaves zero pivots to the last, and so singular matrices too get
/// the right gradient.
Value determinant(Value x) {
    const int64_t side = fixed_size(x.dim(-1), "the side of the matrix");
    require(!provably_differ(x.dim(-2), side) && is_float(x.dtype()), "it takes square matrices of floats");
    constexpr int64_t largest_side = 1024;
    if (side > largest_side) throw unsupported("ortrain takes determinants up to {0} by {0}", largest_side);
    const int down = x.rank() - 2;
    const int across = x.rank() - 1;
    const auto rest = [](Value a, Operand b) { return pointwise(ScalarOp::Rem, {a, b}); };
    Value result = scalar(x.graph(), x.dtype(), 1);
    for (int64_t n = side; n > 1; --n) {
        const Value largest =
            unsqueeze(top_k_indices(flatten(abs(x), down, across + 1), down, 1, true), {across});
        const Value row = largest / n;
        const Value column = rest(largest, n);
        const Values rows =
            split_into(bring_to_front(bring_to_front(x, row, down), column, across), down, {1, n - 1});
        const Values top = split_into(rows[0], across, {1, n - 1});
        const Values bottom = split_into(rows[1], across, {1, n - 1});
        const Value pivot = top[0];
        result = result * where(equal(rest(row + column, 2), 0), pivot, -pivot);
        x = bottom[1] - bottom[0] / where(equal(pivot, 0), 1, pivot) * top[1];
    }
    return squeeze(result * reduce(Combine::Product, x, {down, across}), {down, across});
}

}  // namespace

OperatorTable linear_algebra_operators() {
    return {
        {"MatMul", matmul},
        {"Gemm", gemm},
        {"Einsum", einsum},
        {"Det", determinant},
    };
}

}  // namespace ortrain
