#pragma once

#include "tasks/task.h"

namespace ortrain {

/// A model's task, with `settings` overriding what the file says. A training graph gives the model and the
/// settings that it was built from. Any other gives the loss that it was trained on or published with, unless
/// the settings name another, or a new head.
TaskPtr open_task(const ModelSource& source, const Settings& settings, const Log& log);

/// The same where the columns of the data may choose the task, and its scalars set inputs, if no flag does.
TaskPtr open_task(const ModelSource& source, const Settings& settings, const std::filesystem::path& data,
                  const DataOptions& format, const Log& log);

/// Its first part: the setup, before any task has had a say.
ModelSetup open_setup(const ModelSource& source, const Settings& settings, const Log& log);

}  // namespace ortrain
