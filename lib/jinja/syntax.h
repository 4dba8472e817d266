#pragma once

#include "base/wording.h"
#include "jinja/value.h"

/// A parsed template.
namespace ortrain::jinja {

struct Expression {
    enum class Kind : uint8_t {
        Constant,
        Variable,
        List,
        Tuple,
        Dict,       ///< keys and values in turn
        Attribute,  ///< operand.name
        Item,       ///< first[second]
        Slice,      ///< first[start:stop:step]
        Call,       ///< first(the others)
        Filter,     ///< first | name(the others)
        Test,       ///< first is name(the others)
        Operator,   ///< first name second
        Not,
        And,
        Or,
        Conditional,  ///< the condition, the value if it holds, and the value if not
    };

    Kind kind = Kind::Constant;
    int line = 0;
    std::string name;
    std::vector<Expression> operands;
    Names keywords;  ///< of the last operands of a call, a filter or a test. "*" and "**" unpack one
    Value constant;
    int height = 0;  ///< of its tree
};

struct Statement;
using Body = std::vector<Statement>;

/// What is assigned to: a name, several names that unpack a list, or an attribute of a namespace.
struct Target {
    Names names;
    bool unpacks = false;
    std::string attribute;
};

struct Print {
    Expression value;
};

struct If {
    std::vector<std::pair<Expression, Body>> branches;
    Body otherwise;
};

struct For {
    Target target;
    Expression items;
    std::optional<Expression> condition;
    Body body;
    Body otherwise;
};

struct Set {
    Target target;
    Expression value;
};

/// A body whose output is kept, in a variable of the name below, for `use`: {% set %} or {% filter %}.
struct Capture {
    static constexpr std::string_view variable = "the captured text";

    Body body;
    std::optional<Target> target;  ///< without one, it is printed
    Expression use;
};

struct Macro {
    std::string name;
    std::vector<std::pair<std::string, std::optional<Expression>>> parameters;  ///< with their defaults
    Body body;
};

enum class Jump : uint8_t { None, Break, Continue };

struct Statement {
    int line;
    std::variant<Print, If, For, Set, Capture, Macro, Jump> form;
};

/// An Error names the line. A tag that ortrain lacks is Unsupported.
Body parse(std::string_view source);

}  // namespace ortrain::jinja
