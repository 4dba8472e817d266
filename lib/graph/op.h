#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string_view>
#include <typeindex>

#include "graph/value.h"

namespace ortrain {

/// What an operator declares as its `gradient`, where that is no function.
enum class GradientRule : uint8_t {
    Zero,        ///< its results are constants to the backward pass, as sources and indices are
    Missing,     ///< a backward pass that reaches it is an Error
    InAutodiff,  ///< lib/autodiff has the rule, which needs the gradients of all its results
};

/// A gradient function is given one gradient, so it suits only an operator with one result.
template <class T>
concept HasGradientFunction = requires(const T& op, const Node& node, Value dy) {
    { op.gradient(node, dy) } -> std::same_as<Gradients>;
    { op.infer(Inputs()) } -> std::same_as<Type>;
};

/// An operator is a plain struct: its attributes as members, and its rules as functions.
///
///     static constexpr std::string_view name;
///     Type infer(Inputs) const;                         // or a vector, for several results
///     Gradients gradient(const Node&, Value dy) const;  // or a static constexpr GradientRule of that name
///     bool operator==(const Self&) const = default;
///
/// and whichever of these apply:
///
///     Value simplify(const Node&) const;                // something simpler and equal, or no value
///     Value expand(const Node&) const;                  // the same, made of simpler operators; or Values
///     size_t hash() const;                              // where many nodes differ in attributes alone
///     static constexpr bool broadcasts = true;          // its gradients may be larger than its inputs
template <class T>
concept Operator = std::equality_comparable<T> && requires(const T& op, Inputs inputs) {
    { T::name } -> std::convertible_to<std::string_view>;
    op.infer(inputs);
    requires HasGradientFunction<T> || std::same_as<decltype(T::gradient), const GradientRule>;
};

/// Any operator, by value.
class Op {
public:
    template <Operator T>
    Op(T op) : rules_(std::make_shared<const RulesOf<T>>(std::move(op))) {}

    /// The operator, or null where it is another.
    template <Operator T>
    const T* as() const {
        return kind() == typeid(T) ? static_cast<const T*>(rules_->attributes()) : nullptr;
    }

    std::type_index kind() const { return rules_->kind(); }
    std::string_view name() const { return rules_->name(); }
    bool broadcasts() const { return rules_->broadcasts(); }
    size_t hash() const { return rules_->hash(); }

    std::vector<Type> infer(Inputs inputs) const { return rules_->infer(inputs); }
    Value simplify(const Node& node) const { return rules_->simplify(node); }

    /// Empty for an operator whose `gradient` is a GradientRule.
    Gradients gradient(const Node& node, Value dy) const { return rules_->gradient(node, dy); }
    bool has_zero_gradient() const { return rules_->has_zero_gradient(); }

    /// Empty for an operator that has no expansion.
    Values expand(const Node& node) const { return rules_->expand(node); }

    bool operator==(const Op& other) const {
        return kind() == other.kind() && rules_->equals(other.rules_->attributes());
    }

private:
    struct Rules {
        virtual ~Rules() = default;
        virtual std::type_index kind() const = 0;
        virtual const void* attributes() const = 0;
        virtual bool equals(const void* attributes) const = 0;
        virtual std::string_view name() const = 0;
        virtual bool broadcasts() const = 0;
        virtual size_t hash() const = 0;
        virtual std::vector<Type> infer(Inputs inputs) const = 0;
        virtual Value simplify(const Node& node) const = 0;
        virtual Gradients gradient(const Node& node, Value dy) const = 0;
        virtual bool has_zero_gradient() const = 0;
        virtual Values expand(const Node& node) const = 0;
    };

    template <class T>
    struct RulesOf final : Rules {
        explicit RulesOf(T held) : op(std::move(held)) {}

        std::type_index kind() const override { return typeid(T); }
        const void* attributes() const override { return &op; }
        bool equals(const void* attributes) const override {
            return op == *static_cast<const T*>(attributes);
        }
        std::string_view name() const override { return T::name; }
        bool broadcasts() const override {
            return requires { requires T::broadcasts; };
        }
        std::vector<Type> infer(Inputs inputs) const override { return std::vector<Type>{op.infer(inputs)}; }

        size_t hash() const override {
            if constexpr (requires { op.hash(); }) return op.hash();
            return 0;
        }
        Value simplify(const Node& node) const override {
            if constexpr (requires { op.simplify(node); }) return op.simplify(node);
            return {};
        }
        Gradients gradient(const Node& node, Value dy) const override {
            if constexpr (HasGradientFunction<T>) return op.gradient(node, dy);
            return {};
        }
        bool has_zero_gradient() const override {
            if constexpr (!HasGradientFunction<T>) return T::gradient == GradientRule::Zero;
            return false;
        }
        Values expand(const Node& node) const override {
            if constexpr (requires { op.expand(node); }) return Values{op.expand(node)};
            return {};
        }

        T op;
    };

    std::shared_ptr<const Rules> rules_;
};

}  // namespace ortrain
