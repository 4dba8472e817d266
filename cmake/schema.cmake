# Lets a target include <NAME_generated.h>, which flatc makes from NAME.fbs. That happens while configuring, so that
# the linter finds the header in a tree that was never built.
function(ortrain_schema target schema)
  set(folder ${PROJECT_BINARY_DIR}/generated)
  cmake_path(ABSOLUTE_PATH schema)
  cmake_path(GET schema STEM name)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${schema})
  if(${schema} IS_NEWER_THAN ${folder}/${name}_generated.h)
    if(CMAKE_CROSSCOMPILING)  # where the library's own flatc cannot run
      find_program(flatc flatc REQUIRED)
    else()
      get_target_property(flatc flatbuffers::flatc LOCATION)
    endif()
    execute_process(COMMAND ${flatc} --cpp -o ${folder} ${schema} COMMAND_ERROR_IS_FATAL ANY)
  endif()
  target_include_directories(${target} SYSTEM PRIVATE ${folder})
  target_link_libraries(${target} PRIVATE flatbuffers::flatbuffers)
endfunction()
