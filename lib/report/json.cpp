#include "report/json.h"

#include <nlohmann/json.hpp>

#include "engine/buckets.h"
#include "ops/sources.h"
#include "train/plan_footprint.h"

namespace ortrain {
namespace {

using Json = nlohmann::ordered_json;

/// Names from a model need not be valid UTF-8.
std::string dump(const Json& json, int indent = -1) {
    return json.dump(indent, ' ', true, Json::error_handler_t::replace);
}

std::string document(const Json& fields) {
    Json json{{"format_version", json_format_version}};
    json.update(fields);
    return dump(json, 2);
}

template <class T>
Json or_null(const std::optional<T>& value) {
    return value ? Json(*value) : Json();
}

/// The first format's three scores are always there, and any other only where the task gives it.
Json fields_of(const Evaluation& evaluation) {
    Json fields{
        {"loss", evaluation.loss}, {"accuracy", nullptr}, {"macro_f1", nullptr}, {"perplexity", nullptr}};
    for (const auto& [kind, value] : evaluation.scores) {
        std::string key(kind->name);
        std::ranges::replace(key, '-', '_');
        fields[key] = value;
    }
    fields["examples"] = evaluation.examples;
    return fields;
}

/// A symbolic dimension is its name.
Json describe(const std::string& name, const std::optional<Type>& type) {
    if (!type) return {{"name", name}, {"type", nullptr}, {"shape", nullptr}};
    Json shape = Json::array();
    for (const Dim& dim : type->shape)
        shape.push_back(dim.is_constant() ? Json(dim.constant()) : Json(format_as(dim)));
    return {{"name", name}, {"type", format_as(type->dtype)}, {"shape", shape}};
}

Json describe(const std::string& name, const Tensor& tensor) {
    return describe(name, Type{tensor.dtype(), to_shape(tensor.shape())});
}

Json describe(const std::vector<OnnxValue>& values) {
    Json listed = Json::array();
    for (const auto& [name, type] : values) listed.push_back(describe(name, type));
    return listed;
}

/// As objects, which can gain fields.
Json messages(const Names& sentences) {
    Json listed = Json::array();
    for (const std::string& sentence : sentences) listed.push_back({{"message", sentence}});
    return listed;
}

Json unless_empty(const std::string& text) { return text.empty() ? Json() : Json(text); }

}  // namespace

std::string plan_json(const TrainingPlan& plan) {
    const Step& step = plan.programs().largest();
    const std::vector<Bucket> buckets = buckets_of(plan.programs());
    const Plan& layout = step.executable->plan();
    const Footprint footprint = footprint_of(plan);
    Json json{{"provider", step.executable->provider()->name()},
              {"batch_size", step.batch_size},
              {"inputs", Json::object()},
              {"alignment", layout.alignment},
              {"arena_bytes", layout.arena_bytes},
              {"lower_bound_bytes", layout.lower_bound_bytes},
              {"model_bytes", footprint.model},
              {"data_bytes", footprint.data},
              {"process_bytes", footprint.process},
              {"total_bytes", footprint.total()},
              {"kernels", layout.order.size()},
              {"peak_kernel", layout.peak_step},
              {"micro_batches", step.micro_batches},
              {"recomputed_tensors", step.recomputed},
              {"estimated_slowdown", step.slowdown},
              {"ranks", plan.options().parallel.ranks},
              {"sent_bytes", bytes_sent(buckets, plan.options().parallel.ranks)},
              {"buckets", Json::array()},
              {"groups", layout.groups},
              {"buffers", Json::array()}};
    for (const auto& [kind, tensors, bytes, start, end] : buckets) {
        json["buckets"].push_back({{"exchange", format_as(kind)},
                                   {"tensors", tensors},
                                   {"bytes", bytes},
                                   {"start", start},
                                   {"end", end}});
    }
    for (const Value input : step.data) json["inputs"][label_of(input)] = to_extents(input.shape());
    for (const Block& block : layout.blocks) {
        json["buffers"].push_back({{"name", block.name},
                                   {"kind", format_as(block.kind)},
                                   {"offset", block.offset},
                                   {"size", block.size},
                                   {"start", block.start},
                                   {"end", block.end}});
    }
    return document(json);
}

std::string census_json(const Census& census, std::string_view card) {
    const auto fields = [](Json json, const Census::Tally& tally) {
        json.update({{"launches", tally.launches},
                     {"map_bytes", tally.map_bytes},
                     {"copy_bytes", tally.copy_bytes},
                     {"flops", tally.flops},
                     {"flops_off_tensor_cores", tally.plain_flops}});
        return json;
    };
    Json json = fields({{"card", card}}, census.whole);
    json["fallbacks"] = Json::array();
    for (const auto& [reason, kernels] : census.fallbacks)
        json["fallbacks"].push_back({{"reason", reason}, {"kernels", kernels}});
    for (const auto& [kernel, tally] : census.by_kernel)
        json["kernels"].push_back(fields({{"kernel", kernel}}, tally));
    return document(json);
}

std::string placement_json(const Placement& placement, int64_t alignment) {
    return document({{"alignment", alignment},
                     {"arena_bytes", placement.height},
                     {"lower_bound_bytes", placement.lower_bound},
                     {"offsets", placement.offsets}});
}

std::string outputs_json(const Arrays& outputs, const std::filesystem::path& path) {
    Json listed = Json::array();
    for (const auto& [name, tensor] : outputs) listed.push_back(describe(name, tensor));
    return document({{"outputs", listed}, {"output", path.string()}});
}

std::string run_json(const RunReport& report) {
    return document(
        {{"steps", report.last.step},
         {"epochs", report.last.epoch},
         {"examples", report.examples},
         {"skipped_steps", report.skipped_steps},
         {"resumed_steps", report.resumed_steps},
         {"best_step", or_null(report.best_step)},
         {"stopped_early", report.stopped_early},
         {"interrupted", report.interrupted},
         {"ranks", report.ranks},
         {"seconds", report.seconds},
         {"data_seconds", report.data_seconds},
         {"planned_bytes", report.planned_bytes},
         {"measured_bytes", or_null(report.measured_bytes)},
         {"loss", report.last.loss},
         {"recipe", report.recipe.as_flags()},
         {"restarts", report.restarts},
         {"eval_before", report.evaluation_before ? fields_of(*report.evaluation_before) : Json()},
         {"checkpoint", unless_empty(report.checkpoint.string())},
         {"eval", report.evaluation ? fields_of(*report.evaluation) : Json()},
         {"output", unless_empty(report.output.string())}});
}

std::string evaluation_json(const Evaluation& evaluation) { return document(fields_of(evaluation)); }

std::string inspection_json(const Inspection& inspection) {
    Json weights = Json::array();
    for (const auto& [weight, status, reason] : inspection.weights) {
        weights.push_back(describe(weight.name, weight.value));
        weights.back().update({{"recovered_name", unless_empty(weight.recovered_name)},
                               {"status", format_as(status)},
                               {"reason", unless_empty(reason)},
                               {"tied_to", weight.tie ? Json(weight.tie->to) : Json()}});
    }
    return document({{"inputs", describe(inspection.inputs)},
                     {"outputs", describe(inspection.outputs)},
                     {"weights", weights},
                     {"losses", messages(inspection.losses)},
                     {"obstacles", messages(inspection.obstacles)}});
}

std::string gradient_check_json(const std::vector<SlopeCheck>& checks, double tolerance) {
    Json listed = Json::array();
    for (const SlopeCheck& check : checks) {
        listed.push_back({{"name", check.name},
                          {"gradient", check.from_gradient},
                          {"differences", check.from_differences},
                          {"error", check.error},
                          {"passed", check.passed}});
    }
    return document({{"tolerance", tolerance},
                     {"passed", std::ranges::all_of(checks, &SlopeCheck::passed)},
                     {"checks", listed}});
}

std::string operators_json(const std::vector<SupportedOperator>& operators) {
    Json listed = Json::array();
    for (const auto& [domain, op_type, differentiable] : operators) {
        listed.push_back({{"name", op_type}, {"domain", domain}, {"differentiable", differentiable}});
    }
    return document({{"operators", listed}});
}

std::string step_event(const StepReport& step) {
    Json json{{"event", "step"},          {"step", step.step},
              {"loss", step.loss},        {"step_ms", step.milliseconds},
              {"epoch", step.epoch},      {"examples", step.examples},
              {"lr", step.learning_rate}, {"data_ms", 1e3 * step.data_seconds}};
    json["steps"] = step.steps;
    if (step.gradient.norm != 0) json["grad_norm"] = step.gradient.norm;
    if (step.loss_scale) json.update({{"loss_scale", *step.loss_scale}, {"skipped", step.skipped}});
    return dump(json);
}

std::string evaluation_event(const StepReport& after, const Evaluation& evaluation) {
    Json json{{"event", "eval"}, {"step", after.step}, {"epoch", after.epoch}};
    json.update(fields_of(evaluation));
    return dump(json);
}

std::optional<int64_t> step_of_event(std::string_view line) {
    const Json event = Json::parse(line, nullptr, false);
    const auto step = event.find("step");
    if (step == event.end() || !step->is_number_integer()) return std::nullopt;
    return step->get<int64_t>();
}

}  // namespace ortrain
