#include "tasks/registry.h"

#include "base/registry.h"
#include "tasks/supervised.h"

namespace ortrain {

const std::vector<const TaskKind*>& all_tasks() {
    static const std::vector<const TaskKind*> tasks{
        ORTRAIN_ENTRY(TaskKind, distill_task),   ORTRAIN_ENTRY(TaskKind, loss_graph_task),
        ORTRAIN_ENTRY(TaskKind, classify_task),  ORTRAIN_ENTRY(TaskKind, regress_task),
        ORTRAIN_ENTRY(TaskKind, ctc_task),       ORTRAIN_ENTRY(TaskKind, forecast_task),
        ORTRAIN_ENTRY(TaskKind, tag_task),       ORTRAIN_ENTRY(TaskKind, qa_task),
        ORTRAIN_ENTRY(TaskKind, seq2seq_task),   ORTRAIN_ENTRY(TaskKind, masked_lm_task),
        ORTRAIN_ENTRY(TaskKind, causal_lm_task), ORTRAIN_ENTRY(TaskKind, embed_task),
        ORTRAIN_ENTRY(TaskKind, dpo_task),       ORTRAIN_ENTRY(TaskKind, segment_task),
        ORTRAIN_ENTRY(TaskKind, restore_task),   ORTRAIN_ENTRY(TaskKind, detect_task),
    };
    return tasks;
}

namespace {

Names task_names() {
    Names names;
    for (const TaskKind* kind : all_tasks()) {
        if (!kind->name.empty()) names.emplace_back(kind->name);
    }
    return names;
}

std::string task_name(const std::string& text) {
    const Names names = task_names();
    return names[choice(text, std::vector<std::string_view>(names.begin(), names.end()))];
}

/// Settings keep a task's options as text, so that they are stored and overridden without knowing the task.
Option kept_in(Settings& settings, Option option, const std::shared_ptr<void>& holder) {
    option.take = [&settings, holder, name = option.name, kind = option.kind,
                   check = option.take](const std::string& text) {
        check(text);
        if (kind != Option::Kind::Repeated) settings.task_options.erase(name);
        settings.task_options[name].push_back(text);
    };
    if (const auto given = settings.task_options.find(option.name); given != settings.task_options.end()) {
        std::ranges::for_each(Names(std::move(given->second)), option.take);
    } else {
        option.show = [] { return "none"; };  // a default says nothing of a run of another task
    }
    return option;
}

const TaskKind* choose_kind(const ModelSetup& setup) {
    const std::string& named = setup.settings.task;
    for (const TaskKind* kind : all_tasks()) {
        if (named.empty() || kind->name.empty() ? kind->claims && kind->claims(setup) : kind->name == named)
            return kind;
    }
    if (!named.empty())
        throw unsupported("{}: there is no task '{}'; use a newer ortrain", setup.path.string(), named);
    return nullptr;
}

const TaskKind* kind_for_data(const ModelSetup& setup, const ColumnNames& columns) {
    for (const TaskKind* kind : all_tasks()) {
        if (kind->claims_data && kind->claims_data(setup, columns)) return kind;
    }
    return nullptr;
}

/// What a user types to get it.
std::string spelling_of(const TaskKind& kind) {
    if (!kind.name.empty()) return fmt::format("--task {}", kind.name);
    OptionSet options;
    kind.declare(options);
    return options.begin()->name;
}

void refuse_options_of(const TaskKind& kind, const Settings& settings, const TaskKind* chosen) {
    OptionSet options;
    if (kind.declare) kind.declare(options);
    for (const Option& option : options) {
        if (!settings.task_options.contains(option.name)) continue;
        if (chosen && option.name == spelling_of(kind))
            throw bad_input("{} does not go with {}; leave one out", option.name, spelling_of(*chosen));
        throw bad_input("{} is for {}; add that, or leave it out", option.name, spelling_of(kind));
    }
}

}  // namespace

void declare_task_options(OptionSet& options, Settings& settings) {
    const std::string help =
        fmt::format("{}. Default: by the model and the data", fmt::join(task_names(), ", "));
    options.add("Task and loss",
                {single("--task", "KIND", help, settings.task, task_name).suggesting(task_names())});
    declare_loss_options(options, settings);
    for (const TaskKind* kind : all_tasks()) {
        OptionSet own;
        const std::shared_ptr<void> holder = kind->declare ? kind->declare(own) : nullptr;
        for (const Option& option : own) options.add(option.section, {kept_in(settings, option, holder)});
    }
}

TaskPtr make_task(ModelSetup setup, const ColumnNames& columns) {
    const TaskKind* chosen = choose_kind(setup);
    if (const TaskKind* other =
            columns && !(chosen && chosen->name.empty()) ? kind_for_data(setup, columns) : nullptr) {
        chosen = other;
        setup.settings.losses.clear();  // those of an earlier training
    }
    for (const TaskKind* kind : all_tasks()) {
        if (kind != chosen) refuse_options_of(*kind, setup.settings, chosen);
    }
    return chosen ? chosen->make(std::move(setup)) : std::make_shared<Supervised>(std::move(setup));
}

}  // namespace ortrain
