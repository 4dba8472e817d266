#pragma once

#include "tasks/task.h"

namespace ortrain {

/// Reads those of the data, which takes time.
using ColumnNames = std::function<Names()>;

/// How a task is asked for and made. Its file defines one, which has a line in registry.cpp.
struct TaskKind {
    /// The value of --task. One without is chosen by its own flags, whatever --task says.
    std::string_view name;

    /// Whether the model and the settings admit no other task.
    bool (*claims)(const ModelSetup&) = nullptr;

    TaskPtr (*make)(ModelSetup) = nullptr;

    /// Declares its own options, and returns what holds their values: declare_new<Its Options>.
    std::shared_ptr<void> (*declare)(OptionSet&) = nullptr;

    /// Whether the model and the data's columns admit no other, whatever the model was trained for before.
    bool (*claims_data)(const ModelSetup&, const ColumnNames&) = nullptr;
};

/// In the order in which they may claim a model.
const std::vector<const TaskKind*>& all_tasks();

template <class Options>
std::shared_ptr<void> declare_new(OptionSet& set) {
    const auto options = std::make_shared<Options>();
    options->declare(set);
    return options;
}

/// A task's options as the settings give them.
template <class Options>
Options options_in(const Settings& settings) {
    Options options;
    OptionSet set;
    options.declare(set);
    for (const Option& option : set) {
        const auto given = settings.task_options.find(option.name);
        if (given != settings.task_options.end()) std::ranges::for_each(given->second, option.take);
    }
    return options;
}

/// --task, the loss, and the options of every task.
void declare_task_options(OptionSet& options, Settings& settings);

/// The task that the settings name, or else the one that claims the model, or else the one that its labels
/// will call for. An option of any other task is an Error. With `columns`, one that claims the data comes
/// first.
TaskPtr make_task(ModelSetup setup, const ColumnNames& columns = {});

}  // namespace ortrain
