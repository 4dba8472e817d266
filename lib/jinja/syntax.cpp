#include "jinja/syntax.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/error.h"
#include "jinja/lexer.h"
#include "jinja/limits.h"

namespace ortrain::jinja {
namespace {

using Kind = Expression::Kind;
using Words = std::initializer_list<std::string_view>;

/// A chain copies its middle operands, so chains within those would double the tree at each level.
bool has_chain(const Expression& expression) {
    return expression.kind == Kind::And || std::ranges::any_of(expression.operands, has_chain);
}

/// The tokens, and how deep the parser is within them.
class Cursor {
public:
    explicit Cursor(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

protected:
    const Token& peek(size_t ahead = 0) const { return tokens_[std::min(at_ + ahead, tokens_.size() - 1)]; }
    const Token& take() { return tokens_[std::min(at_++, tokens_.size() - 1)]; }

    bool sees(Words words, size_t ahead = 0) const {
        const Token& token = peek(ahead);
        return (token.kind == Token::Kind::Symbol || token.kind == Token::Kind::Name) &&
               std::ranges::count(words, token.text) > 0;
    }

    bool accept(std::string_view word) { return sees({word}) && !take().text.empty(); }

    void expect(std::string_view word) {
        if (!accept(word)) throw unexpected(fmt::format("'{}'", word));
    }

    std::string name() {
        if (peek().kind != Token::Kind::Name) throw unexpected("a name");
        return take().text;
    }

    Error unexpected(std::string_view wanted) const {
        return bad_input("line {}: {} is expected, but {}", peek().line, wanted,
                         peek().kind == Token::Kind::End ? "the template ends"
                                                         : fmt::format("there is {:.40?}", peek().text));
    }

    Error lacking(std::string_view construct) const {
        return unsupported("line {}: ortrain lacks {}", peek().line, construct);
    }

    void check_depth(int depth) const {
        if (depth > deepest_nesting)
            throw bad_input("line {}: it is nested over {} deep", peek().line, deepest_nesting);
    }

    auto nested(const auto& parse) {
        check_depth(++depth_);
        auto parsed = parse();
        --depth_;
        return parsed;
    }

private:
    std::vector<Token> tokens_;
    size_t at_ = 0;
    int depth_ = 0;
};

/// Recursive descent, from the loosest binding to the tightest.
class ExpressionParser : public Cursor {
public:
    using Cursor::Cursor;

protected:
    /// Several with commas between them are a tuple.
    Expression expressions(bool takes_if = true) {
        const auto one = [&] { return takes_if ? expression() : disjunction(); };
        Expression first = one();
        if (!sees({","})) return first;
        Expression tuple = node(Kind::Tuple, "", std::move(first));
        while (accept(",") && !sees({")", "}}", "%}"})) add(tuple, one());
        return tuple;
    }

    Expression expression() {
        return nested([&] {
            Expression value = disjunction();
            while (accept("if")) {
                value = node(Kind::Conditional, "", disjunction(), std::move(value));
                add(value, accept("else") ? expression() : constant(Undefined()));
            }
            return value;
        });
    }

    Expression filter(Expression operand) {
        Expression call = node(Kind::Filter, name(), std::move(operand));
        if (accept("(")) add_arguments(call);
        return call;
    }

    Expression constant(Value value) const { return {.line = peek().line, .constant = std::move(value)}; }

    template <class... Operands>
    Expression node(Kind kind, std::string name, Operands... operands) const {
        Expression made{kind, peek().line, std::move(name)};
        (add(made, std::move(operands)), ...);
        return made;
    }

private:
    void add(Expression& parent, Expression operand) const {
        check_depth(parent.height = std::max(parent.height, operand.height + 1));
        parent.operands.push_back(std::move(operand));
    }

    Expression chain(Kind kind, Words operators, Expression (ExpressionParser::*operand)()) {
        Expression left = (this->*operand)();
        while (sees(operators)) {
            left = node(kind, take().text, std::move(left));
            add(left, (this->*operand)());
        }
        return left;
    }

    Expression disjunction() { return chain(Kind::Or, {"or"}, &ExpressionParser::conjunction); }
    Expression conjunction() { return chain(Kind::And, {"and"}, &ExpressionParser::negation); }

    Expression negation() {
        return accept("not") ? node(Kind::Not, "", nested([&] { return negation(); })) : comparison();
    }

    /// a < b < c is a < b and b < c.
    Expression comparison() {
        Expression left = sum();
        std::optional<Expression> all;
        while (sees({"==", "!=", "<", "<=", ">", ">=", "in"}) || (sees({"not"}) && sees({"in"}, 1))) {
            if (all && has_chain(left)) throw lacking("a chain of comparisons within another");
            const bool is_negated = accept("not");
            Expression one = node(Kind::Operator, take().text, std::move(left));
            add(one, sum());
            const bool goes_on = sees({"==", "!=", "<", "<=", ">", ">=", "in", "not"});
            left = goes_on ? one.operands.back() : Expression();
            if (is_negated) one = node(Kind::Not, "", std::move(one));
            all = all ? node(Kind::And, "", std::move(*all), std::move(one)) : std::move(one);
        }
        return all ? std::move(*all) : std::move(left);
    }

    Expression sum() { return chain(Kind::Operator, {"+", "-"}, &ExpressionParser::concatenation); }
    Expression concatenation() { return chain(Kind::Operator, {"~"}, &ExpressionParser::product); }
    Expression product() { return chain(Kind::Operator, {"*", "/", "//", "%"}, &ExpressionParser::power); }
    Expression power() { return chain(Kind::Operator, {"**"}, &ExpressionParser::filtered); }

    Expression filtered() {
        Expression value = signed_value();
        while (sees({"|", "is"}))
            value = take().text == "|" ? filter(std::move(value)) : test(std::move(value));
        return value;
    }

    Expression test(Expression operand) {
        const bool is_negated = accept("not");
        Expression call = node(Kind::Test, name(), std::move(operand));
        if (accept("(")) {
            add_arguments(call);
        } else if (peek().kind == Token::Kind::Symbol ? sees({"[", "{"})
                                                      : !sees({"and", "or", "if", "else", "is"})) {
            add(call, postfixed());
        }
        return is_negated ? node(Kind::Not, "", std::move(call)) : std::move(call);
    }

    Expression signed_value() {
        if (!sees({"-", "+"})) return postfixed();
        Expression value = node(Kind::Operator, take().text, constant(int64_t{0}));
        add(value, nested([&] { return signed_value(); }));
        return value;
    }

    Expression postfixed() {
        Expression value = primary();
        while (sees({".", "[", "("})) {
            if (accept("[")) {
                value = subscript(std::move(value));
            } else if (accept("(")) {
                add_arguments(value = node(Kind::Call, "", std::move(value)));
            } else if (take(); peek().kind == Token::Kind::Integer) {
                value = node(Kind::Item, "", std::move(value), primary());
            } else {
                value = node(Kind::Attribute, name(), std::move(value));
            }
        }
        return value;
    }

    Expression subscript(Expression object) {
        const auto bound = [&] { return sees({":", "]"}) ? constant(None()) : expression(); };
        Expression item = node(Kind::Item, "", std::move(object), bound());
        if (accept(":")) {
            item.kind = Kind::Slice;
            add(item, bound());
            add(item, accept(":") ? bound() : constant(None()));
        }
        expect("]");
        return item;
    }

    void until(std::string_view closing, const auto& parse_item) {
        while (!accept(closing)) {
            parse_item();
            if (!sees({closing})) expect(",");
        }
    }

    void add_arguments(Expression& call) {
        until(")", [&] {
            if (sees({"*", "**"})) {
                call.keywords.push_back(take().text);
            } else if (sees({"="}, 1) || !call.keywords.empty()) {
                call.keywords.push_back(name());
                expect("=");
            }
            add(call, expression());
        });
    }

    Expression primary() {
        switch (peek().kind) {
            case Token::Kind::Name: return named();
            case Token::Kind::Integer: return number<int64_t>();
            case Token::Kind::Float: return number<double>();
            case Token::Kind::String: break;
            default: return bracketed();
        }
        Text text;
        while (peek().kind == Token::Kind::String) text.append(take().text);
        return constant(std::move(text));
    }

    Expression named() {
        if (accept("true") || accept("True")) return constant(true);
        if (accept("false") || accept("False")) return constant(false);
        if (accept("none") || accept("None")) return constant(None());
        return node(Kind::Variable, name());
    }

    template <class Number>
    Expression number() {
        const std::string_view digits = take().text;
        Number value = 0;
        if (std::from_chars(digits.begin(), digits.end(), value).ec != std::errc())
            throw lacking("numbers beyond 64 bits");
        return constant(value);
    }

    Expression bracketed() {
        Expression value = node(Kind::Tuple, "");
        if (accept("(")) {
            if (!sees({")"})) value = expressions();
            expect(")");
        } else if (accept("[")) {
            value.kind = Kind::List;
            until("]", [&] { add(value, expression()); });
        } else if (accept("{")) {
            value.kind = Kind::Dict;
            until("}", [&] {
                add(value, expression());
                expect(":");
                add(value, expression());
            });
        } else {
            throw unexpected("a value");
        }
        return value;
    }
};

class Parser : public ExpressionParser {
public:
    using ExpressionParser::ExpressionParser;

    /// Up to one of those tags, whose name comes next. With none, up to the end.
    Body statements(Words ends) {
        Body body;
        while (ends.size() > 0 || peek().kind != Token::Kind::End) {
            const int line = peek().line;
            if (peek().kind == Token::Kind::Text) {
                body.push_back({line, Print{constant(Text(take().text))}});
            } else if (accept("{{")) {
                body.push_back({line, Print{expressions()}});
                expect("}}");
            } else if (!accept("{%")) {
                throw unexpected(fmt::format("{{% {} %}}", *std::rbegin(ends)));
            } else if (sees(ends)) {
                break;
            } else {
                body.push_back({line, nested([&] { return tag(); })});
                expect("%}");
            }
        }
        return body;
    }

private:
    Body body_until(Words ends) {
        accept(":");
        expect("%}");
        return statements(ends);
    }

    /// No loop around it can be left from within.
    Body closed_body(std::string_view end) {
        const int loops = std::exchange(loops_, 0);
        Body body = body_until({end});
        loops_ = loops;
        take();
        return body;
    }

    decltype(Statement::form) tag() {
        if (accept("if")) return conditions();
        if (accept("for")) return loop();
        if (accept("macro")) return macro();
        if (accept("set")) return assignment();
        if (accept("filter")) return capture(std::nullopt, filter(captured()), "endfilter");
        // It marks the assistant's text for transformers, and writes it unchanged.
        if (accept("generation")) return capture(std::nullopt, captured(), "endgeneration");
        if (loops_ > 0 && sees({"break", "continue"}))
            return take().text == "break" ? Jump::Break : Jump::Continue;
        const bool is_misplaced =
            sees({"break", "continue", "else", "elif"}) || peek().text.starts_with("end");
        if (is_misplaced || peek().kind != Token::Kind::Name) throw unexpected("another tag");
        throw lacking(fmt::format("the tag {{% {} %}}", peek().text));
    }

    If conditions() {
        If choice;
        do {
            Expression condition = expressions(false);
            choice.branches.emplace_back(std::move(condition), body_until({"elif", "else", "endif"}));
        } while (accept("elif"));
        if (accept("else")) choice.otherwise = body_until({"endif"});
        take();
        return choice;
    }

    Target target() {
        const bool is_bracketed = accept("(");
        Target target{{name()}};
        while (accept(",")) {
            target.unpacks = true;
            if (!sees({")", "in", "="})) target.names.push_back(name());
        }
        if (is_bracketed) expect(")");
        if (!target.unpacks && accept(".")) target.attribute = name();
        return target;
    }

    For loop() {
        For loop{target()};
        expect("in");
        loop.items = expressions(false);
        if (accept("if")) loop.condition = expression();
        if (sees({"recursive"})) throw lacking("recursive loops");
        ++loops_;
        loop.body = body_until({"else", "endfor"});
        --loops_;
        if (accept("else")) loop.otherwise = body_until({"endfor"});
        take();
        return loop;
    }

    Macro macro() {
        Macro macro{name()};
        expect("(");
        while (!accept(")")) {
            auto& [parameter, fallback] = macro.parameters.emplace_back(name(), std::nullopt);
            if (accept("=")) fallback = expression();
            if (!sees({")"})) expect(",");
        }
        macro.body = closed_body("endmacro");
        return macro;
    }

    decltype(Statement::form) assignment() {
        Target assigned = target();
        if (accept("=")) return Set{std::move(assigned), expressions()};
        return capture(std::move(assigned), captured(), "endset");
    }

    Expression captured() const { return node(Kind::Variable, std::string(Capture::variable)); }

    Capture capture(std::optional<Target> assigned, Expression use, std::string_view end) {
        while (accept("|")) use = filter(std::move(use));
        return {closed_body(end), std::move(assigned), std::move(use)};
    }

    int loops_ = 0;
};

}  // namespace

Body parse(std::string_view source) { return Parser(tokenize(source)).statements({}); }

}  // namespace ortrain::jinja
