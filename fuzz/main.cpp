// libFuzzer's entry points. The environment names the reader, since libFuzzer has the command line.
// NOLINTBEGIN(readability-identifier-naming)

#include <algorithm>
#include <cstdlib>

#include "fuzz/mutate.h"
#include "fuzz/readers.h"

namespace {

using namespace ortrain::fuzz;

Reader chosen_reader() {
    const char* name = std::getenv("ORTRAIN_FUZZ_READER");
    return readers().at(name != nullptr ? name : "onnx");
}

}  // namespace

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    static const Reader reader = chosen_reader();
    attempt([&] { reader({reinterpret_cast<const char*>(data), size}); });
    return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
    static const bool reads_models = chosen_reader() == read_model || chosen_reader() == import_model;
    if (!reads_models || seed % 4 == 0) return LLVMFuzzerMutate(data, size, most);
    std::string file(data, data + size);
    if (!mutate_model(file, seed) || file.size() > most) return LLVMFuzzerMutate(data, size, most);
    std::ranges::copy(file, data);
    return file.size();
}

// NOLINTEND(readability-identifier-naming)
