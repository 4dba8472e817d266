#pragma once

/// The address of an `extern const Type name` that another file defines. It is its own declaration, so a
/// task, a loss or a metric needs no header, and joins its list in one line. It must not stand in an
/// unnamed namespace.
#define ORTRAIN_ENTRY(Type, name) \
    [] {                          \
        extern const Type name;   \
        return &(name);           \
    }()
