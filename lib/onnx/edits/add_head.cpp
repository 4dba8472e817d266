#include "onnx/edits/head_design.h"

namespace ortrain {
namespace {

constexpr std::string_view mask_name = "attention_mask";

class HeadAdder {
public:
    HeadAdder(const Decoded& model, const HeadOptions& options)
        : graph_(model.graph), options_(options), writer_(model.graph, model.opset), opset_(model.opset) {
        writer_.set_scope(std::string(head_scope));
    }

    HeadEdit run() && {
        const Type type = target_type();
        const int64_t width = width_of(type).constant();
        // fp16 and bf16 are too coarse for a sum over all tokens, and for the first steps of a fresh layer.
        const DType dtype = type.dtype == DType::F64 ? DType::F64 : DType::F32;
        const std::string features = pool(writer_.cast(options_.target, type.dtype, dtype), type, dtype);

        const bool keeps_tokens =
            options_.pooling == HeadOptions::Pooling::EachToken && type.shape.size() == 3;
        const NewHead head{writer_.fresh_name("logits"), std::string(usual_head_module),
                           writer_.fresh_name(fmt::format("{}.weight", usual_head_module)),
                           writer_.fresh_name(fmt::format("{}.bias", usual_head_module))};
        if (keeps_tokens) {
            const std::string product =
                writer_.add("MatMul", {features, writer_.add("Transpose", {head.weight})});
            writer_.add("Add", {product, head.bias});
        } else {
            writer_.add("Gemm", {features, head.weight, head.bias}, {{"transB", int64_t{1}}});
        }
        writer_.append(head.output);
        Patch& patch = writer_.patch();
        patch.initializers[head.weight] = initial_values(dtype, {options_.outputs, width}, width, "weight");
        patch.initializers[head.bias] = initial_values(dtype, {options_.outputs}, width, "bias");
        Type result{dtype, {type.shape[0], options_.outputs}};
        if (keeps_tokens) result.shape = {type.shape[0], type.shape[1], options_.outputs};
        patch.outputs = graph_.outputs;
        patch.outputs.insert(patch.outputs.begin(), {head.output, result});
        return {head,
                std::move(patch),
                {fmt::format("new head: '{}' has {} outputs, from the {} features of '{}'{}", head.output,
                             options_.outputs, width, options_.target, how_)}};
    }

private:
    /// Tokens have their features last, and feature maps first.
    static const Dim& width_of(const Type& type) { return type.shape[type.shape.size() == 3 ? 2 : 1]; }

    static bool has_features(const Type& type) {
        return is_float(type.dtype) && type.shape.size() >= 2 && width_of(type).is_constant() &&
               width_of(type).constant() > 0;
    }

    Type target_type() const {
        const std::optional<Type> declared = declared_type(graph_, options_.target);
        const Type type = declared && has_features(*declared) ? *declared : inferred_type(graph_, options_);
        if (has_features(type)) return type;
        throw bad_input(
            "--pool needs floats with a fixed number of features, such as [batch, tokens, 384], but '{}' is "
            "{}; name such a value with --target",
            options_.target, type);
    }

    std::string pool(const std::string& x, const Type& type, DType dtype) {
        if (type.shape.size() == 2) return x;
        if (options_.pooling == HeadOptions::Pooling::EachToken) {
            if (type.shape.size() > 3)
                throw bad_input("--pool none takes each of some tokens, but '{}' is {}; use --pool mean",
                                options_.target, type);
            how_ = " at each token";
            return x;
        }
        if (options_.pooling == HeadOptions::Pooling::FirstToken) {
            if (type.shape.size() > 3) {
                throw bad_input("--pool cls takes the first of some tokens, but '{}' is {}; use --pool mean",
                                options_.target, type);
            }
            how_ = " at its first token";
            return writer_.add("Gather", {x, writer_.constant(Tensor(DType::I64, {}))},
                               {{"axis", int64_t{1}}});
        }
        if (type.shape.size() > 3) {
            how_ = ", averaged over its positions";
            return writer_.add("Flatten", {writer_.add("GlobalAveragePool", {x})});
        }
        if (const OnnxValue* mask = find_value(graph_.inputs, mask_name)) return masked_mean(x, *mask, dtype);
        how_ = fmt::format(", averaged over all tokens, since the model has no {}", mask_name);
        return writer_.along_axis("ReduceMean", x, 1, 18, {{"keepdims", int64_t{0}}});
    }

    std::string masked_mean(const std::string& x, const OnnxValue& mask, DType dtype) {
        if (!mask.type || mask.type->shape.size() != 2) {
            throw bad_input(
                "--pool mean needs an {} of shape [batch, tokens]; export the model with one, or use --pool "
                "cls",
                mask_name);
        }
        how_ = fmt::format(", averaged over the tokens of {}", mask_name);
        const auto sum = [&](const std::string& terms) {
            return writer_.along_axis("ReduceSum", terms, 1, 13, {{"keepdims", int64_t{0}}});
        };
        const std::string kept =
            writer_.along_axis("Unsqueeze", writer_.cast(mask.name, mask.type->dtype, dtype), 2, 13);
        const std::string total = sum(writer_.add("Mul", {x, kept}));
        return writer_.add("Div", {total, at_least_one(sum(kept), dtype)});
    }

    /// A row that is all padding gives zeros.
    std::string at_least_one(const std::string& count, DType dtype) {
        constexpr int max_broadcasts_since = 8;
        if (opset_ < max_broadcasts_since) return writer_.add("Clip", {count}, {{"min", 1.0}});
        return writer_.add("Max", {count, writer_.constant(Tensor::scalar(dtype, 1))});
    }

    const OnnxGraph& graph_;
    const HeadOptions& options_;
    PatchWriter writer_;
    int opset_;
    std::string how_;
};

}  // namespace

HeadEdit add_head(const Decoded& model, const HeadOptions& options) {
    return HeadAdder(model, options).run();
}

}  // namespace ortrain
