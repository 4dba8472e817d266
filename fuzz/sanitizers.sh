#!/usr/bin/env bash
# Sourced, from the top folder, by whatever runs a program of build/sanitized or build/fuzzing.
clang=$(ORTRAIN_ENVIRONMENT=fuzz/environment.yml scripts/with-env printenv CONDA_PREFIX)
export ASAN_SYMBOLIZER_PATH=$clang/bin/llvm-symbolizer-22
# Protobuf's own code does not tell ASan how much of a list is in use. No command exits with 99 by itself.
export ASAN_OPTIONS=detect_container_overflow=0:detect_stack_use_after_return=0:malloc_context_size=5:exitcode=99
ASAN_OPTIONS+=:suppressions=\"$PWD/fuzz/suppressions.txt\"
export UBSAN_OPTIONS=print_stacktrace=1:exitcode=99
