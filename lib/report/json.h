#pragma once

#include "engine/census.h"
#include "grad/gradient_check.h"
#include "memory/placement.h"
#include "report/inspection.h"
#include "train/progress.h"

/// Every report as JSON, in ASCII. Scripts depend on these: a field may be added, but never changed.
namespace ortrain {

constexpr int json_format_version = 1;

/// Documents, each with a "format_version".
std::string plan_json(const TrainingPlan& plan);
std::string census_json(const Census& census, std::string_view card);
std::string placement_json(const Placement& placement, int64_t alignment);
std::string outputs_json(const Arrays& outputs, const std::filesystem::path& path);
std::string run_json(const RunReport& report);
std::string evaluation_json(const Evaluation& evaluation);
std::string inspection_json(const Inspection& inspection);
std::string gradient_check_json(const std::vector<SlopeCheck>& checks, double tolerance);
std::string operators_json(const std::vector<SupportedOperator>& operators);

/// Single lines of a metrics file.
std::string step_event(const StepReport& step);
std::string evaluation_event(const StepReport& after, const Evaluation& evaluation);

/// Nothing for a line that is neither.
std::optional<int64_t> step_of_event(std::string_view line);

}  // namespace ortrain
