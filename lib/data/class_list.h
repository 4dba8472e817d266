#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace ortrain {

/// Class names as exporters write them: a list, a map from numbers or a map to numbers, in JSON or in Python;
/// or plain text with commas or line ends between.
class ClassList {
public:
    using Names = std::vector<std::string>;

    /// It has no names where the value is none of those.
    explicit ClassList(const nlohmann::json& value) { read(value); }
    explicit ClassList(const std::string& text);

    const Names& names() const { return names_; }

    /// Other names, in this list's form.
    nlohmann::json json_of(const Names& names) const;
    std::string text_of(const Names& names) const;

private:
    enum class Form { List, FromNumbers, ToNumbers };

    void read(const nlohmann::json& value);

    Names names_;
    Form form_ = Form::List;
    bool python_ = false;
    std::string separator_;  ///< of plain text
};

}  // namespace ortrain
