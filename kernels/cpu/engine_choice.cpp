#include <fmt/ranges.h>

#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "kernels/cpu/engine_amx.h"
#include "kernels/cpu/tile.h"

#ifdef __x86_64__
#include <xbyak/xbyak_util.h>
#endif

// Which engine multiplies bfloat16 on which processor.
namespace ortrain::cpu {
namespace {

constexpr const char* engine_variable = "ORTRAIN_GEMM_ENGINE";

struct Row {
    const Engine* engine;
    bool runs;
    bool is_fast;  ///< beside the rows below it
};

/// The best come first. An engine for narrower vectors than float32 has is never faster than that.
std::vector<Row> table() {
    std::vector<Row> rows;
#ifdef __x86_64__
    using Xbyak::util::Cpu;
    static const Cpu cpu;
    const bool is_amd = cpu.has(Cpu::tAMD);
    const bool avx512 = VectorLoops::best().vector_floats() == 16;
    const bool avx2 = VectorLoops::best().vector_floats() >= 8;
    const bool bf16 = avx512 && cpu.has(Cpu::tAVX512_BF16);
    const bool amx = bf16 && cpu.has(Cpu::tAMX_TILE) && cpu.has(Cpu::tAMX_BF16);
    constexpr int zen3 = 0x19;
    rows = {
        {amx ? amx::request_engine() : nullptr, amx, true},
        // Intel's vdpbf16ps has half the rate of its FMA.
        {avx512_engines().bf16, bf16, is_amd},
        {avx512_engines().vnni, avx512 && cpu.has(Cpu::tAVX512_VNNI), true},
        {avx2_engines().vnni, avx2 && cpu.has(Cpu::tAVX_VNNI), !avx512},
        // It takes two integer multipliers, and two more pipes for the additions.
        {avx2_engines().int16, avx2, !avx512 && is_amd && cpu.displayFamily >= zen3},
        {avx512_engines().fma, avx512, true},
        {avx2_engines().fma, avx2, true},
    };
#endif
    rows.push_back({baseline_engines().fma, true, true});
    rows.push_back({&float32_engine, true, true});
    rows.push_back({baseline_engines().bf16, true, false});
    std::erase_if(rows, [](const Row& row) { return !row.engine || !row.runs; });
    return rows;
}

/// The self-checks that this process has run.
class Checks {
public:
    bool passes(const Engine& engine) {
        const std::scoped_lock lock(mutex_);
        const auto [verdict, is_new] = verdicts_.try_emplace(&engine);
        if (!is_new) return verdict->second;
        verdict->second = engine.is_float32() || passes_self_check(engine);
        if (!verdict->second) {
            warnings_.push_back(fmt::format(
                "the {} GEMM engine disagrees with float32 on this machine, so a slower one is used",
                engine.name));
        }
        return verdict->second;
    }

    std::vector<std::string> take_warnings() {
        const std::scoped_lock lock(mutex_);
        return std::exchange(warnings_, {});
    }

private:
    std::mutex mutex_;
    std::map<const Engine*, bool> verdicts_;
    std::vector<std::string> warnings_;
};

Checks& checks() {
    static Checks instance;
    return instance;
}

std::atomic<const Engine*> forced = nullptr;

/// Null if the choice is left to the table.
const Engine* requested_engine() {
    if (forced) return forced;
    const char* name = std::getenv(engine_variable);
    if (!name || *name == '\0') return nullptr;
    std::vector<std::string_view> names;
    for (const Engine* engine : runnable_engines()) {
        if (engine->name == name) return engine;
        names.push_back(engine->name);
    }
    throw bad_input(
        "{} is '{}', which is no engine that this processor runs; unset it, or set it to one of: {}",
        engine_variable, name, fmt::join(names, ", "));
}

}  // namespace

const Engine& choose_engine(const StoredMatrix& a, const StoredMatrix& b) {
    if (a.dtype != DType::BF16 && b.dtype != DType::BF16) return float32_engine;
    const auto packs_both = [&](const Engine& engine) { return engine.packs(a) && engine.packs(b); };
    if (const Engine* engine = requested_engine()) {
        if (!checks().passes(*engine)) {
            throw over_limit("the {} GEMM engine disagrees with float32 on this machine; unset {}",
                             engine->name, engine_variable);
        }
        return packs_both(*engine) ? *engine : float32_engine;
    }
    const int64_t extent = std::min({a.rows.extent, b.rows.extent, b.columns.extent});
    for (const auto& [engine, runs, is_fast] : table()) {
        if (is_fast && extent >= engine->least_extent && packs_both(*engine) && checks().passes(*engine))
            return *engine;
    }
    return float32_engine;
}

std::vector<const Engine*> runnable_engines() {
    std::vector<const Engine*> engines;
    for (const Row& row : table()) engines.push_back(row.engine);
    return engines;
}

void force_engine(const Engine* engine) { forced = engine; }

std::vector<std::string> take_engine_warnings() { return checks().take_warnings(); }

}  // namespace ortrain::cpu
