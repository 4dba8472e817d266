if(ORTRAIN_SANITIZE)
  set(sanitizers -fsanitize=address,undefined)
  # libFuzzer's counters make the reference's loops several times slower, so the tests go without.
  if(ORTRAIN_FUZZ)
    string(APPEND sanitizers ,fuzzer-no-link)
  endif()
  add_compile_options(${sanitizers} -fno-sanitize-recover=all -fsanitize-address-use-after-return=never -g1)
  # The tests start the binary thousands of times, and each start of a PIE relocates all of UBSan's tables.
  add_link_options(${sanitizers} $<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:-no-pie>)
  # Abseil's tables have another layout under a sanitizer, and its libraries were built without one.
  add_compile_definitions(NDEBUG_SANITIZER _GLIBCXX_ASSERTIONS)
endif()
