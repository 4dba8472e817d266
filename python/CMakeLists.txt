# The Python module, in python/ortrain of the build folder. It uses only libortrain's public API, so this is also a
# project of its own, which is how the wheel gets the module for a second Python.
cmake_minimum_required(VERSION 3.25)
project(ortrain_python LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(ortrain REQUIRED)
  set(required REQUIRED)
endif()
find_package(Python 3.11 QUIET ${required} COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS Development.SABIModule)
find_package(nanobind 2 CONFIG QUIET ${required} HINTS ${Python_SITELIB}/nanobind/cmake)
if(NOT Python_FOUND OR NOT nanobind_FOUND)
  message(STATUS "Leaving out the Python module, which needs Python 3.11 or later and nanobind 2")
  return()
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/ortrain)
nanobind_add_module(_native STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN ortrain
                    native/call.cpp native/module.cpp native/trainer.cpp)
target_link_libraries(_native PRIVATE ortrain::ortrain $<TARGET_NAME_IF_EXISTS:ortrain_settings>)
target_include_directories(_native PRIVATE ..)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})

file(MAKE_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS ortrain/*.py ortrain/*.pyi ortrain/py.typed)
foreach(source ${sources})
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()
