#include "checkpoint/manifest.h"

#include <nlohmann/json.hpp>

#include "base/damage.h"

namespace ortrain {
namespace {

using Json = nlohmann::json;

constexpr int format_version = 2;

template <class M, class Visit>
void each_member(M& manifest, const Visit& visit) {
    visit("step", manifest.step);
    visit("loss", manifest.loss);
    visit("skipped_steps", manifest.skipped_steps);
    visit("updates", manifest.progress.updates);
    visit("loss_scale", manifest.progress.scale.value);
    visit("steps_at_loss_scale", manifest.progress.scale.good_steps);
    visit("best_step", manifest.best.step);
    visit("best_score", manifest.best.score);
    visit("evaluations_since_best", manifest.best.evaluations_since);
    visit("identity", manifest.identity);
    visit("tuning", manifest.tuning);
}

template <class M, class Visit>
void each_member_since_version_2(M& manifest, const Visit& visit) {
    visit("began_in_version_1", manifest.began_in_version_1);
    visit("best_fingerprint", manifest.best.fingerprint);
    visit("best_is_unwritten", manifest.best.is_unwritten);
}

}  // namespace

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Watchdog::Course, steps, log_loss, log_slope, first_loss, first_slope,
                                   least_loss, bad_windows)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Watchdog, window, loss_is_in_nats, may_collapse, loss_before,
                                   accuracy_before, validation_loss_before, restarts, failed_step, course)

std::string Manifest::serialize() const {
    Json json{{"version", format_version}};
    const auto put = [&](const char* key, const auto& member) { json[key] = member; };
    each_member(*this, put);
    each_member_since_version_2(*this, put);
    put("began_before_chat_templates", began_before_chat_templates);
    if (watchdog) put("watchdog", *watchdog);
    return json.dump(-1, ' ', true, Json::error_handler_t::replace);
}

Manifest Manifest::parse(const std::string& text) {
    Manifest manifest;
    try {
        const Json json = Json::parse(text);
        const auto take = [&](const char* key, auto& member) { json.at(key).get_to(member); };
        const int version = json.at("version").get<int>();
        if (version > format_version) throw unsupported("a newer ortrain wrote it; use that one");
        each_member(manifest, take);
        manifest.began_in_version_1 = version == 1;
        if (version >= 2) each_member_since_version_2(manifest, take);
        manifest.began_before_chat_templates = json.value("began_before_chat_templates", true);
        if (json.contains("watchdog")) take("watchdog", manifest.watchdog.emplace());
    } catch (const Json::exception& failure) {
        throw bad_input("its manifest is damaged ({}); restore it from a copy", json_reason(failure));
    }
    constexpr int64_t most_steps = int64_t{1} << 53;
    for (const int64_t count : {manifest.step, manifest.skipped_steps, manifest.progress.updates,
                                manifest.progress.scale.good_steps, manifest.best.evaluations_since}) {
        if (count < 0 || count > most_steps)
            throw bad_input("its manifest counts {} steps; restore it from a copy", count);
    }
    if (const auto& watchdog = manifest.watchdog;
        watchdog && (watchdog->window < 1 || watchdog->course.steps > manifest.step))
        throw bad_input("its manifest's watchdog is damaged; restore it from a copy");
    return manifest;
}

}  // namespace ortrain
