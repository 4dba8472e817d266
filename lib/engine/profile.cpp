#include "engine/profile.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <nlohmann/json.hpp>

#include "base/files.h"

namespace ortrain {
namespace {

/// Passes and reductions run at speeds of their own, so they count as kinds here.
std::string kind_of(const Kernel& kernel) {
    if (const auto* conv = std::get_if<kernel::Conv>(&kernel.kind)) {
        constexpr std::array passes{"Conv", "Conv, input gradient", "Conv, weight gradient"};
        return passes.at(static_cast<size_t>(conv->pass));
    }
    const auto* map = std::get_if<kernel::Map>(&kernel.kind);
    const auto reduces = [](const kernel::Map::Result& result) { return result.combine != Combine::Replace; };
    return map && std::ranges::any_of(map->results, reduces) ? "Map, reducing" : std::string(kernel.name());
}

}  // namespace

void Profile::run(Executor& executor) {
    if (!executable_) {
        executable_ = &executor.executable();
        seconds_.resize(executable_->plan().order.size());
    }
    if (&executor.executable() != executable_) return executor.run();
    if (seconds_to_next_try_ <= 0) {
        peak_flops_ = std::max(peak_flops_, executable_->provider()->sample_flops());
        seconds_to_next_try_ = 0.1;
    }
    auto start = std::chrono::steady_clock::now();
    executor.run([&](int step) {
        const auto end = std::chrono::steady_clock::now();
        seconds_[step][steps_ % kept_steps] = std::chrono::duration<float>(end - start).count();
        seconds_to_next_try_ -= seconds_[step][steps_ % kept_steps];
        start = end;
    });
    ++steps_;
}

std::optional<Peaks> Profile::measure_peaks() const {
    std::optional<Peaks> peaks = executable_->provider()->measure_peaks();
    if (peaks) peaks->flops = std::max(peaks->flops, peak_flops_);
    return peaks;
}

const Kernel& Profile::kernel_at(int step) const {
    return executable_->program().kernels[executable_->plan().order[step]];
}

double Profile::median_seconds(int step) const {
    auto samples = seconds_[step];
    const int64_t count = std::clamp<int64_t>(steps_, 1, kept_steps);
    std::sort(samples.begin(), samples.begin() + count);
    return samples[(count - 1) / 2];
}

std::vector<Profile::Row> Profile::rows(By by) const {
    std::map<std::string, Row> by_name;
    for (int step = 0; step < std::ssize(seconds_); ++step) {
        const Kernel& kernel = kernel_at(step);
        const std::string name = by == By::Kind   ? kind_of(kernel)
                                 : by == By::Node ? kernel.origin
                                                  : describe(kernel);
        by_name.try_emplace(name, name).first->second.add(1, median_seconds(step), cost_of(kernel));
    }
    std::vector<Row> rows;
    for (auto& [name, row] : by_name) rows.push_back(std::move(row));
    std::ranges::stable_sort(rows, std::greater{}, &Row::seconds);
    return rows;
}

void Profile::write_trace(const std::filesystem::path& path) const {
    using Json = nlohmann::ordered_json;
    Json events = Json::array();
    double microseconds = 0;
    for (int step = 0; step < std::ssize(seconds_); ++step) {
        const Kernel& kernel = kernel_at(step);
        const Cost cost = cost_of(kernel);
        const double duration = 1e6 * median_seconds(step);
        events.push_back(
            {{"name", kernel.origin},
             {"cat", kind_of(kernel)},
             {"ph", "X"},
             {"ts", microseconds},
             {"dur", duration},
             {"pid", 1},
             {"tid", 1},
             {"args", {{"kernel", describe(kernel)}, {"flops", cost.flops}, {"bytes", cost.bytes}}}});
        microseconds += duration;
    }
    AtomicFile file(path);
    file.write(Json{{"traceEvents", events}}.dump(-1, ' ', true, Json::error_handler_t::replace));
    file.commit();
}

}  // namespace ortrain
