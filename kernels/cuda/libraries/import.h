#pragma once

#include <algorithm>

#include "kernels/cuda/libraries/nvidia_library.h"

/// Within ortrain::cuda, hides a function of one of NVIDIA's libraries behind one of the same name and type,
/// whose first call loads the library. A function that lacks this line is an undefined symbol to the linker.
#define IMPORT(library, function) \
    inline constexpr auto function = &Imported<nvidia::library, #function, decltype(::function)>::call

namespace ortrain::cuda {

/// Loads the library for good. One that is missing, broken or too old is an Error of the kind Unsupported.
void* address_in(const NvidiaLibrary& library, const char* function);

/// cuDNN offers the engines that it compiles, attention's among them, only where it finds the driver's
/// functions, even if it is to call none. On a machine with no driver, the toolkit's stub has them.
void load_driver_or_stub();

/// A string as a template's argument.
template <size_t size>
struct FunctionName {
    constexpr FunctionName(const char (&literal)[size]) { std::copy_n(literal, size, text); }

    char text[size]{};
};

template <const NvidiaLibrary& library, FunctionName name, class Signature>
struct Imported;

template <const NvidiaLibrary& library, FunctionName name, class Result, class... Parameters>
struct Imported<library, name, Result(Parameters...)> {
    static Result call(Parameters... arguments) {
        static const auto function =
            reinterpret_cast<Result (*)(Parameters...)>(address_in(library, name.text));
        return function(arguments...);
    }
};

}  // namespace ortrain::cuda
