#pragma once

#include "apps/ortrain/command.h"

/// One to a file, and each listed in main.cpp.
namespace ortrain::cli {

Command build_grad_command();
Command plan_command();
Command run_command();
Command eval_command();
Command predict_command();
Command generate_command();
Command inspect_command();
Command check_grad_command();
Command tokenize_command();
Command ops_command();
Command selftest_command();

}  // namespace ortrain::cli
