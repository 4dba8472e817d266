#pragma once

#include "jinja/value.h"

namespace ortrain::jinja {

struct Statement;

/// A Jinja template, as transformers renders a chat template. docs/chat.md lists what it may use. Copies are
/// cheap, and threads may share one.
///
/// Every Error names the template's line, and is Unsupported where that uses what ortrain lacks.
class Template {
public:
    explicit Template(std::string_view source);

    Text render(const Dict& variables) const;

private:
    std::shared_ptr<const std::vector<Statement>> body_;
};

}  // namespace ortrain::jinja
