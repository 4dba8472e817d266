#include "checkpoint/init_from.h"

#include <ranges>

#include "checkpoint/checkpoint.h"
#include "checkpoint/checkpoint_folder.h"
#include "formats/hash.h"
#include "formats/safetensors.h"
#include "model/edits.h"
#include "model/model_hash.h"
#include "ort/checkpoint.h"

namespace ortrain {
namespace {

namespace fs = std::filesystem;

/// By StateEntry::key, with the number of updates that its moments have seen.
std::pair<Arrays, int64_t> read_any_state(const fs::path& path) {
    Arrays tensors;
    const auto add = [&](std::string_view role, const Arrays& named) {
        for (const auto& [name, tensor] : named) tensors[fmt::format("{}/{}", role, name)] = tensor;
    };
    if (const auto cause = failed_download(MappedFile(path).text()))
        throw bad_input("{}: {}", path.string(), *cause);
    if (is_ort_checkpoint(path)) {
        const OrtCheckpoint checkpoint = read_ort_checkpoint(path);
        add("weights", checkpoint.weights);
        add("exp_avg", checkpoint.first_moments);
        add("exp_avg_sq", checkpoint.second_moments);
        return {tensors, checkpoint.step};
    }
    if (!is_safetensors(MappedFile(path).bytes()))
        throw bad_input(
            "{} is neither a checkpoint of ortrain's or ONNX Runtime's, nor safetensors; name one",
            path.string());
    if (const Safetensors file = open_safetensors(path); !file.metadata.contains(manifest_key)) {
        add("weights", file.arrays);
        return {tensors, 0};
    }
    const Checkpoint checkpoint = Checkpoint::open(path);
    return {checkpoint.tensors, checkpoint.manifest.progress.updates};
}

}  // namespace

std::string describe_start(const fs::path& given) {
    if (given.empty()) return "none";
    const auto [tensors, updates] = read_any_state(fs::is_directory(given) ? checkpoint_in(given) : given);
    uint64_t hash = updates;
    for (const auto& [key, tensor] : tensors) hash = hash_in_pieces(tensor, hash_of(key, hash));
    return fmt::format("{} ({:016x})", counted(std::ssize(tensors), "tensor"), hash);
}

void initialize_from(const fs::path& given, TrainState& state, const Log& log) {
    const fs::path path = fs::is_directory(given) ? checkpoint_in(given) : given;
    const auto [tensors, updates] = read_any_state(path);
    const Names fresh = fresh_weights(state.programs().task().model);
    int64_t weights = 0;
    int64_t moments = 0;
    Names missing;
    std::vector<StateEntry> entries = state_entries(state.programs());
    // The small weights' moments would fit, but the others' would then start from zero without the
    // correction.
    const auto has_8_bits = [](const std::string& key) { return key.starts_with("root_8bit/"); };
    if (std::ranges::any_of(entries, has_8_bits, &StateEntry::key) !=
        std::ranges::any_of(std::views::keys(tensors), has_8_bits))
        std::erase_if(entries, std::not_fn(&StateEntry::is_weight));
    for (const StateEntry& entry : entries) {
        const auto found = tensors.find(entry.key);
        // A new head may have the name of the one that it replaces.
        if (found != tensors.end() && found->second.shape() != entry.shape &&
            std::ranges::count(fresh, entry.weight()) > 0)
            continue;
        if (found == tensors.end()) {
            if (entry.is_weight() && state.changed_names().contains(entry.label))
                missing.push_back(entry.label);
            continue;
        }
        try {
            write_whole(state, entry, found->second);
        } catch (const Error& error) {
            throw error.within(path.string());
        }
        ++(entry.is_weight() ? weights : moments);
    }
    if (weights == 0)
        throw bad_input("{} holds none of this model's weights, such as {}; name one that does",
                        path.string(), quoted_list(missing));
    if (moments > 0) state.progress().updates = updates;
    log.note(fmt::format(
        "took {}{} from {}", counted(weights, "weight"),
        moments > 0 ? fmt::format(" and their optimizer state after {}", counted(updates, "step")) : "",
        path.string()));
    if (!missing.empty())
        log.warn(
            fmt::format("{} lacks {}, which keep the model's values", path.string(), quoted_list(missing)));
}

}  // namespace ortrain
