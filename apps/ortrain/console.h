#pragma once

#include <string_view>
#include <vector>

#include "base/log.h"

/// Results go to stdout, and all else to stderr. Every function here but print_piece() ends the line itself.
namespace ortrain::cli {

/// Output that cannot be written is an Error.
void print_result(std::string_view text);
void print_piece(std::string_view text);

void print_note(std::string_view text);
void print_warning(std::string_view text);
void print_error(std::string_view text);  ///< on any thread

/// For every rank but the first.
void print_only_errors();

/// Prints what the library says, but each sentence only once.
Log console_log();

/// How many characters a line of stderr holds, or 0 where it is no terminal.
int terminal_width();

/// On a terminal: a line that stays only until the next thing is printed.
void show_status(std::string_view text);

/// Lines up rows of cells. `alignments` has a '<' or a '>' for each column.
std::string format_table(std::string_view alignments, const std::vector<std::vector<std::string>>& rows);

}  // namespace ortrain::cli
