// The operators of ai.onnx.ml that converters of scikit-learn pipelines write.

#include <cmath>

#include "onnx/operators/formulas.h"
#include "onnx/operators/table.h"
#include "ops/ops.h"

namespace ortrain {
namespace {

/// One number for every feature, or one for each.
template <class T>
Value per_feature(Value x, const std::vector<T>& numbers) {
    const int64_t count = std::ssize(numbers);
    require(count == 1 || !provably_differ(x.dim(-1), count), "it has {} numbers for {} features", count,
            x.dim(-1));
    return constant(x.graph(), Tensor::of(count == 1 ? Extents{} : Extents{count}, numbers).cast(x.dtype()));
}

Value scale(Call& call) {
    const Value x = cast(call.input(), is_float(call.input().dtype()) ? call.input().dtype() : DType::F32);
    const Value offset = per_feature(x, call.numbers("offset", {0}));
    return cast((x - offset) * per_feature(x, call.numbers("scale", {1})), DType::F32);
}

/// A row whose divisor would be zero stays as it is.
Value normalize_rows(Call& call) {
    const Value x = cast(call.input(), DType::F32);
    const std::string_view norm = call.choice("norm", {"MAX", "L1", "L2"});
    Value divisor = reduce_max(x, {-1});
    if (norm == "L1") divisor = reduce_sum(abs(x), {-1});
    if (norm == "L2") divisor = l2_norm(x, {-1});
    return x / where(equal(divisor, 0), 1, divisor);
}

Value binarize(Call& call) { return cast(call.input() > call.number("threshold", 0), call.input().dtype()); }

Value impute(Call& call) {
    const Value x = call.input();
    const double missing_float = call.number("replaced_value_float", 0);
    const int64_t missing_integer = call.integer("replaced_value_int64", 0);
    if (!is_float(x.dtype())) {
        return where(equal(x, per_feature(x, Extents{missing_integer})),
                     per_feature(x, call.integers("imputed_value_int64s")), x);
    }
    return where(std::isnan(missing_float) ? is_nan(x) : equal(x, missing_float),
                 per_feature(x, call.numbers("imputed_value_floats")), x);
}

/// A vector counts as a matrix of one row.
Value extract_features(Value x, Value indices) {
    return gather(x.rank() == 1 ? unsqueeze(x, {0}) : x, flatten(indices), -1);
}

/// Decoding makes inputs of the weights (file/linear_models.h).
Value linear_scores(Call& call) {
    call.ignore("coefficients");
    call.ignore("intercepts");
    if (!call.has_input(1)) {
        throw unsupported("ortrain needs a row of coefficients and an intercept for each class or target");
    }
    const Value x = cast(call.input(), DType::F32);
    const Value y = matmul(x.rank() == 1 ? unsqueeze(x, {0}) : x, matrix_transpose(call.input(1)));
    return call.has_input(2) ? y + call.input(2) : y;
}

Value linear_regressor(Call& call) {
    call.ignore("targets");
    call.choice("post_transform", {"NONE"});
    return linear_scores(call);
}

/// Labels that are text cannot be given, and no loss needs them.
Values linear_classifier(Call& call) {
    call.ignore("multi_class");
    const Extents numbers = call.integers("classlabels_ints", {});
    const size_t classes = numbers.size() + call.texts("classlabels_strings", {}).size();
    const Value own = linear_scores(call);
    const bool is_mirrored = classes == 2 && own.dim(1) == 1;
    const Value scores = is_mirrored ? concat({-own, own}, 1) : own;

    const std::string_view transform = call.choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC"});
    Value y = transform == "SOFTMAX" ? softmax(scores, 1) : scores;
    if (transform == "LOGISTIC") y = is_mirrored ? concat({1 - sigmoid(own), sigmoid(own)}, 1) : sigmoid(own);
    if (numbers.empty()) {
        if (call.wants(0))
            throw unsupported("ortrain gives no labels as text; name the scores with --target");
        return {Value(), y};
    }
    const Value best = flatten(top_k_indices(scores, 1, 1, true));
    return {gather(constant(call.graph(), Tensor::of({std::ssize(numbers)}, numbers)), best, 0), y};
}

/// The scores, without the names of their classes.
Value zip_map(Call& call) {
    call.ignore("classlabels_int64s");
    call.ignore("classlabels_strings");
    return call.input();
}

void refuse_text(const Call& call, std::string_view attribute) {
    if (call.has(attribute))
        throw unsupported("ortrain takes no text here; number the categories before the model");
}

/// The last place of each element among the keys, or else their number.
Value places_among(Value keys, Value elements) {
    require(keys.rank() == 1 && keys.dim(0) != 0, "it needs a list of keys");
    const Value x = unsqueeze(elements, {-1});
    const Value matches = equal(x, keys) | (is_nan(x) & is_nan(keys));
    const Value last = squeeze(reduce_max(where(matches, iota(x.graph(), keys.dim(0)), -1), {-1}), {-1});
    return where(last < 0, dim_value(x.graph(), keys.dim(0)), last);
}

/// Without "zeros" a category that it does not know is an error, as an index out of range is.
Value one_hot_encode(Call& call) {
    refuse_text(call, "cats_strings");
    const Extents categories = call.integers("cats_int64s");
    const Value known = constant(call.graph(), Tensor::of({std::ssize(categories)}, categories));
    Value x = cast(call.input(), DType::I64);
    if (!call.flag("zeros", true)) x = gather(known, places_among(known, x), 0);
    return cast(equal(unsqueeze(x, {-1}), known), DType::F32);
}

Value list_of(Call& call, const std::string& stem) {
    if (call.has(stem + "_tensor")) return constant(call.graph(), call.tensor(stem + "_tensor"));
    if (call.has(stem + "_floats")) {
        const std::vector<double> floats = call.numbers(stem + "_floats");
        return constant(call.graph(), Tensor::of({std::ssize(floats)}, floats).cast(DType::F32));
    }
    const Extents integers = call.integers(stem + "_int64s");
    return constant(call.graph(), Tensor::of({std::ssize(integers)}, integers));
}

Tensor default_label(Call& call, DType dtype) {
    for (const char* name : {"default_string", "default_float", "default_int64"}) call.ignore(name);
    if (call.has("default_tensor")) return call.tensor("default_tensor");
    return is_float(dtype) ? Tensor::scalar(dtype, call.number("default_float", 0))
                           : Tensor::of({}, Extents{call.integer("default_int64", -1)}).cast(dtype);
}

Value encode_labels(Call& call) {
    for (const char* name : {"keys_strings", "values_strings", "classes_strings"}) refuse_text(call, name);
    const Value keys = list_of(call, "keys");
    const Value values = list_of(call, "values");
    require(keys.shape() == values.shape(), "it needs a value for each key");
    const Value fallback = reshape(constant(call.graph(), default_label(call, values.dtype())), {1});
    return gather(concat({values, fallback}, 0), places_among(keys, call.input()), 0);
}

}  // namespace

OperatorTable tabular_operators() {
    constexpr std::string_view domain = "ai.onnx.ml";
    return {
        {"Scaler", scale, Differentiable::Yes, domain},
        {"Normalizer", normalize_rows, Differentiable::Yes, domain},
        {"Imputer", impute, Differentiable::Yes, domain},
        {"ArrayFeatureExtractor", extract_features, Differentiable::Yes, domain},
        {"LinearClassifier", linear_classifier, Differentiable::Yes, domain},
        {"LinearRegressor", linear_regressor, Differentiable::Yes, domain},
        {"ZipMap", zip_map, Differentiable::Yes, domain},
        {"OneHotEncoder", one_hot_encode, Differentiable::No, domain},
        {"LabelEncoder", encode_labels, Differentiable::No, domain},
        {"Binarizer", binarize, Differentiable::No, domain},
    };
}

}  // namespace ortrain
