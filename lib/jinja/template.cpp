#include "jinja/template.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/joined.h"
#include "jinja/builtins.h"
#include "jinja/limits.h"
#include "jinja/operators.h"
#include "jinja/printing.h"
#include "jinja/syntax.h"
#include "text/unicode.h"

namespace ortrain::jinja {

/// The template has one, and so has each turn of a loop and each call of a macro.
struct Scope {
    std::shared_ptr<Scope> outer;
    std::map<std::string_view, Value> variables;  ///< the names lie in the syntax tree

    /// In a turn of a loop, from which the variable `loop` is made if it is read.
    const List* items = nullptr;
    int64_t index = 0;
};

namespace {

using Kind = Expression::Kind;

Value loop_attribute(const Scope& turn, std::string_view name) {
    const List& items = *turn.items;
    const int64_t left = std::ssize(items) - turn.index - 1;
    if (name == "index0") return turn.index;
    if (name == "index") return turn.index + 1;
    if (name == "first") return turn.index == 0;
    if (name == "last") return left == 0;
    if (name == "revindex0") return left;
    if (name == "revindex") return left + 1;
    if (name == "length") return int64_t{std::ssize(items)};
    if (name == "previtem") return turn.index > 0 ? items[turn.index - 1] : Undefined{"previtem"};
    if (name == "nextitem") return left > 0 ? items[turn.index + 1] : Undefined{"nextitem"};
    throw unsupported("ortrain lacks loop.{}", name);
}

Value whole_loop(const Scope& turn) {
    Dict loop;
    for (const std::string_view name :
         {"index0", "index", "first", "last", "revindex0", "revindex", "length", "previtem", "nextitem"})
        loop.set(name, loop_attribute(turn, name));
    return loop;
}

class Interpreter {
public:
    explicit Interpreter(const Dict& globals) : globals_(globals) {}

    Text render(const Body& body) {
        try {
            return output_of(body, inner_scope());
        } catch (const Error& error) {
            throw error.within(fmt::format("line {}", line_));
        }
    }

private:
    // Limits. An Error ends the rendering, so nothing has to be restored on its way.

    void spend(int64_t steps) {
        steps_ += steps;
        if (steps_ > most_steps) throw bad_input("it takes over {} steps", with_commas(most_steps));
    }

    void spend_on(const Value& visited) { spend(visited.weight() / 32); }

    void descend(int line) {
        line_ = line;
        spend(1);
        if (++depth_ > deepest_evaluation) throw bad_input("its macros call each other too deeply");
    }

    // Statements.

    std::shared_ptr<Scope> inner_scope() const { return std::make_shared<Scope>(scope_); }

    auto within(std::shared_ptr<Scope> scope, const auto& action) {
        std::swap(scope, scope_);
        auto result = action();
        scope_ = std::move(scope);
        return result;
    }

    Text output_of(const Body& body, std::shared_ptr<Scope> scope) {
        Text outer = std::exchange(output_, {});
        within(std::move(scope), [&] { return run(body); });
        return std::exchange(output_, std::move(outer));
    }

    Jump run(const Body& body) {
        for (const Statement& statement : body) {
            descend(statement.line);
            const Jump jump =
                std::visit([this](const auto& form) { return this->run(form); }, statement.form);
            --depth_;
            if (jump != Jump::None) return jump;
        }
        return Jump::None;
    }

    static Jump run(Jump jump) { return jump; }
    Jump run(const Print& statement) { return print(evaluate(statement.value)); }
    Jump run(const Set& statement) { return assign(statement.target, evaluate(statement.value)); }

    Jump run(const Macro& macro) {
        scope_->variables[macro.name] = Callable{.macro = &macro, .scope = scope_};
        return Jump::None;
    }

    Jump run(const If& choice) {
        for (const auto& [condition, body] : choice.branches) {
            if (evaluate(condition)) return run(body);
        }
        return run(choice.otherwise);
    }

    Jump run(const Capture& capture) {
        const std::shared_ptr<Scope> scope = inner_scope();
        Value text = output_of(capture.body, scope);
        scope->variables[Capture::variable] = std::move(text);
        const Value value = within(scope, [&] { return evaluate(capture.use); });
        return capture.target ? assign(*capture.target, value) : print(value);
    }

    Jump run(const For& loop) {
        const List items = items_of(loop);
        if (items.empty()) return within(inner_scope(), [&] { return run(loop.otherwise); });
        for (int64_t index = 0; index < std::ssize(items); ++index) {
            const Jump jump = within(inner_scope(), [&] {
                scope_->items = &items;
                scope_->index = index;
                assign(loop.target, items[index]);
                return run(loop.body);
            });
            if (jump == Jump::Break) break;
        }
        return Jump::None;
    }

    List items_of(const For& loop) {
        List items = *iterated(evaluate(loop.items)).as<List>();
        spend(4 * std::ssize(items));
        if (!loop.condition) return items;
        std::erase_if(items, [&](const Value& item) {
            return within(inner_scope(), [&] {
                assign(loop.target, item);
                return !evaluate(*loop.condition);
            });
        });
        return items;
    }

    Jump print(const Value& value) {
        spend_on(value);
        value.is<Text>() ? output_.append(value.text()) : output_.append(str(value));
        return Jump::None;
    }

    Jump assign(const Target& target, const Value& value) {
        if (target.unpacks) {
            const Value parts = iterated(value);
            const List& items = *parts.as<List>();
            spend(std::ssize(items));
            if (items.size() != target.names.size())
                throw bad_input("{} values are unpacked into {} names", items.size(), target.names.size());
            for (size_t i = 0; i < items.size(); ++i) scope_->variables[target.names[i]] = items[i];
        } else if (target.attribute.empty()) {
            scope_->variables[target.names.front()] = value;
        } else {
            const Value space = variable(target.names.front());
            if (!space.is<Namespace>()) throw bad_input("'{}' is no namespace", target.names.front());
            namespaces_[space.as<Namespace>()->number].set(target.attribute, value);
        }
        return Jump::None;
    }

    // Expressions.

    Value variable(const std::string& name) {
        for (const Scope* scope = scope_.get(); scope != nullptr; scope = scope->outer.get()) {
            if (const auto found = scope->variables.find(name); found != scope->variables.end())
                return found->second;
            if (scope->items == nullptr || name != "loop") continue;
            spend(64);
            return whole_loop(*scope);
        }
        if (const Value* given = globals_.find(name)) return *given;
        return is_function(name) ? Value(Callable{name}) : Undefined{name};
    }

    Value evaluate(const Expression& expression) {
        descend(expression.line);
        Value value = evaluate_lazily(expression);
        --depth_;
        return value;
    }

    /// The kinds that do not evaluate all of their operands, or have none.
    Value evaluate_lazily(const Expression& expression) {
        const std::vector<Expression>& operands = expression.operands;
        switch (expression.kind) {
            case Kind::Constant: return expression.constant;
            case Kind::Variable: return variable(expression.name);
            case Kind::Conditional: return evaluate(operands[evaluate(operands[0]) ? 1 : 2]);
            case Kind::Not: return !evaluate(operands[0]);
            case Kind::And:
            case Kind::Or: {
                Value first = evaluate(operands[0]);
                const bool decides = static_cast<bool>(first) == (expression.kind == Kind::Or);
                return decides ? first : evaluate(operands[1]);
            }
            case Kind::Attribute:
                if (scope_->items && operands[0].kind == Kind::Variable && operands[0].name == "loop")
                    return loop_attribute(*scope_, expression.name);
                break;
            default: break;
        }
        List values;
        for (const Expression& operand : operands) values.push_back(evaluate(operand));
        line_ = expression.line;
        if (expression.kind == Kind::Attribute) return member(values[0], Text(expression.name), true);
        if (expression.kind == Kind::Item) return member(values[0], values[1], false);
        return charged(expression, std::move(values));
    }

    /// As in Jinja, a.b prefers a method to an item, and a['b'] an item to a method.
    Value member(const Value& object, const Value& key, bool prefers_method) {
        spend_on(key);
        if (object.is<Text>() && key.is_integral()) spend(object.weight());  // it is taken apart
        if (const Namespace* space = object.as<Namespace>()) {
            const Value* value = namespaces_[space->number].find(key);
            return value ? *value : item_of(Dict(), key);
        }
        Value item = item_of(object, key);
        if (key.is<Text>() && (prefers_method || item.is<Undefined>()) &&
            has_method(object, key.text().view()))
            return Callable{std::string(key.text().view()), object};
        return item;
    }

    /// The work of an operation is about the weight of what it reads and makes.
    Value charged(const Expression& expression, List values) {
        const bool only_looks = (expression.kind == Kind::Test && values.size() == 1) ||
                                (expression.name == "length" && values[0].is<List>());
        if (only_looks) return apply(expression, std::move(values));
        for (const Value& value : values) spend_on(value);
        Value result = apply(expression, std::move(values));
        spend_on(result);
        return result;
    }

    Value apply(const Expression& expression, List values) {
        switch (expression.kind) {
            case Kind::List: return values;
            case Kind::Tuple: return Value::tuple(std::move(values));
            case Kind::Slice: return slice_of(values[0], values[1], values[2], values[3]);
            case Kind::Operator: return apply_operator(expression.name, values[0], values[1]);
            case Kind::Filter:
                return apply_filter(expression.name, values[0], arguments_of(expression, values));
            case Kind::Test: return passes_test(expression.name, values[0], arguments_of(expression, values));
            case Kind::Call: return call(values[0], arguments_of(expression, values));
            default: break;
        }
        Dict dict;
        for (size_t i = 0; i < values.size(); i += 2) dict.set(values[i], values[i + 1]);
        return dict;
    }

    static Arguments arguments_of(const Expression& call, const List& values) {
        auto value = values.end() - std::ssize(call.keywords);
        Arguments arguments{{values.begin() + 1, value}};
        for (const std::string& keyword : call.keywords) {
            const Value& given = *value++;
            if (keyword == "*") {
                arguments.positional = joined(std::move(arguments.positional), *iterated(given).as<List>());
                check_weight(arguments.positional.size() * Value::least_weight);
            } else if (keyword != "**") {
                arguments.named.set(keyword, given);
            } else if (const Dict* dict = given.as<Dict>()) {
                for (const auto& [name, each] : dict->entries()) arguments.named.set(name, each);
            } else {
                throw bad_input("** unpacks {}", given.description());
            }
        }
        return arguments;
    }

    Value call(const Value& callee, const Arguments& arguments) {
        if (const Undefined* missing = callee.as<Undefined>())
            throw unsupported("ortrain lacks the function or method '{}'", missing->name);
        const Callable* callable = callee.as<Callable>();
        if (callable == nullptr) throw bad_input("{} is called", callee.description());
        if (callable->macro) return expand(*callable->macro, callable->scope.lock(), arguments);
        if (callable->self) return call_method(callable->name, *callable->self, arguments);
        Value result = call_function(callable->name, arguments);
        if (callable->name != "namespace") return result;
        spend(4 * result.weight() / 32);  // it is kept to the end
        namespaces_.push_back(*result.as<Dict>());
        return Namespace{namespaces_.size() - 1};
    }

    Value expand(const Macro& macro, const std::shared_ptr<Scope>& home, const Arguments& arguments) {
        if (!home)
            throw unsupported("ortrain lacks macros that outlive their block, as '{}' does", macro.name);
        const auto scope = std::make_shared<Scope>(home);
        size_t used = 0;
        for (size_t place = 0; place < macro.parameters.size(); ++place) {
            const auto& [name, fallback] = macro.parameters[place];
            spend(1);
            const Value* given = arguments.find(place, name);
            used += given ? 1 : 0;
            Value value = given      ? *given
                          : fallback ? within(scope, [&] { return evaluate(*fallback); })
                                     : Undefined{name};
            scope->variables[name] = std::move(value);
        }
        if (used != arguments.positional.size() + arguments.named.entries().size())
            throw bad_input("the macro '{}' is given arguments that it does not take", macro.name);
        return output_of(macro.body, scope);
    }

    const Dict& globals_;
    std::shared_ptr<Scope> scope_;
    std::vector<Dict> namespaces_;
    Text output_;
    int line_ = 1;
    int depth_ = 0;
    int64_t steps_ = 0;
};

}  // namespace

Template::Template(std::string_view source) {
    if (std::ssize(source) > longest_source) throw bad_input("it is over {} MiB long", longest_source >> 20);
    if (const size_t at = text::first_invalid_byte(source); at != std::string_view::npos)
        throw bad_input("line {}: it is not UTF-8", std::ranges::count(source.substr(0, at), '\n') + 1);
    body_ = std::make_shared<const Body>(parse(source));
}

Text Template::render(const Dict& variables) const { return Interpreter(variables).render(*body_); }

}  // namespace ortrain::jinja
