#pragma once

#include "base/csv.h"
#include "base/wording.h"

namespace ortrain {

/// What is known of a header before the file is read, by which it can be told from titles and from data.
struct ExpectedColumns {
    Names chosen;  ///< by flags, or in training
    Names usual;
    bool numbered = false;  ///< whether the training data had no header
};

/// How a file of CSV or TSV is written.
struct CsvLayout {
    CsvReader::Dialect dialect;
    CsvRow first;        ///< the header, or the first row of data
    size_t least_width;  ///< that row's, without the empty fields at its end
    bool has_header;

    /// Guessed from the first rows.
    static CsvLayout of(std::string_view text, const ExpectedColumns& expected);
};

/// Whether some separator sets one of the names apart in the first rows.
bool has_column_among(std::string_view text, const Names& names);

}  // namespace ortrain
