#pragma once

#include <string>
#include <string_view>

namespace ortrain::cuda {

/// A kind of GPU, as its data sheet has it.
struct Card {
    std::string_view name;
    int architecture;  ///< 90 stands for sm_90
    int multiprocessors;
    int shared_kib;  ///< that a block may have
    int threads;     ///< of a multiprocessor
    int blocks;      ///< likewise
    int cache_mib;
};

/// One that is not known is an Error that lists those that are.
const Card& card_named(std::string_view name);

/// As cuDNN takes it in the place of a device.
std::string properties_json(const Card& card);

}  // namespace ortrain::cuda
