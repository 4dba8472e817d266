#pragma once

#include "data/records.h"

namespace ortrain {

/// Plain text as one column, "text", with a row for each line that is not blank. The text must outlive it.
class TextLines : public Records {
public:
    explicit TextLines(std::string_view text);

private:
    void read_rows(const Sink& sink) const override;

    std::string_view text_;
};

/// A line feed, but a carriage return in a text that has only those.
char line_end_of(std::string_view text);

}  // namespace ortrain
