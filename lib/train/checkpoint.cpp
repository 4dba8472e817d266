#include "train/checkpoint.h"

#include "data/hash.h"
#include "data/safetensors.h"
#include "ops/sources.h"

namespace ortrain {
namespace {

namespace fs = std::filesystem;

constexpr const char* checksum_key = "checksum";

/// Over the manifest, then each tensor's key and bytes in the order of the keys.
class Checksum {
public:
    explicit Checksum(const std::string& manifest) : hash_(hash_of(manifest)) {}

    void add(const std::string& key, const Tensor& tensor) {
        hash_ = hash_in_pieces(tensor, hash_of(key, hash_));
    }

    std::span<const std::byte> bytes() const { return std::as_bytes(std::span(&hash_, 1)); }

private:
    uint64_t hash_;
};

Manifest manifest_of(const Safetensors& file) {
    const auto text = file.metadata.find(manifest_key);
    if (text == file.metadata.end())
        throw bad_input("it is no checkpoint of ortrain's; --init-from takes plain weights");
    return Manifest::parse(text->second);
}

Checkpoint verified(const fs::path& path, Safetensors file) {
    Manifest manifest = manifest_of(file);
    const auto stored = file.arrays.extract(checksum_key);
    Checksum checksum(file.metadata.at(manifest_key));
    for (const auto& [key, tensor] : file.arrays) checksum.add(key, tensor);
    if (!stored || !std::ranges::equal(stored.mapped().bytes(), checksum.bytes()))
        throw bad_input(
            "its checksum does not match, so it is damaged; restore it from a copy, or move it away");
    return {path, std::move(manifest), std::move(file.arrays)};
}

bool is_frozen(const std::string& weight, const StepRecipe& recipe) {
    const auto is_it = [&](const StepRecipe::Trained& each) { return label_of(each.parameter) == weight; };
    return std::ranges::none_of(recipe.trained, is_it) &&
           std::ranges::count(recipe.statistics, weight, label_of) == 0;
}

}  // namespace

Checkpoint Checkpoint::open(const fs::path& path) {
    Safetensors file = open_safetensors(path);
    try {
        return verified(path, std::move(file));
    } catch (const Error& error) {
        throw error.within(path.string());
    }
}

Checkpoint Checkpoint::peek(const fs::path& path) {
    const Safetensors file = open_safetensors(path);
    try {
        return {path, manifest_of(file), file.arrays};
    } catch (const Error& error) {
        throw error.within(path.string());
    }
}

void Checkpoint::check_identity(const Facts& identity) const {
    if (const std::string found = differences(identity, manifest.identity, "now", "in it"); !found.empty()) {
        throw bad_input(
            "{} is of another run: {}. Repeat that run's flags, those that edit the model or read the data "
            "too, or take its weights with --init-from",
            path.string(), found);
    }
}

void Checkpoint::restore(Session& session) const {
    const Steps& steps = session.steps();
    std::vector<std::pair<StateEntry, Tensor>> writes;
    for (const StateEntry& entry : state_entries(steps)) {
        const auto found = tensors.find(entry.key);
        if (found == tensors.end() && entry.is_weight()) {
            if (!session.changed_names().contains(entry.label)) continue;
            if (is_frozen(entry.label, steps.recipe())) {
                writes.emplace_back(entry, steps.task().model.graph().initializers.at(entry.label));
                continue;
            }
        }
        if (found == tensors.end() || found->second.shape() != entry.shape ||
            !is_float(found->second.dtype())) {
            throw bad_input("{} has no '{}' of shape {}; take what it has with --init-from", path.string(),
                            entry.key, format_extents(entry.shape));
        }
        writes.emplace_back(entry, found->second);
    }
    for (const auto& [entry, tensor] : writes) write_whole(session, entry, tensor);
    session.progress() = manifest.progress;
}

void write_checkpoint(const fs::path& path, Session& session, Manifest manifest) {
    manifest.progress = session.progress();
    const std::string text = manifest.serialize();
    Checksum checksum(text);

    std::vector<StateEntry> entries = state_entries(session.steps());
    std::erase_if(entries, [&](const StateEntry& entry) {
        return entry.is_weight() && !session.changed_names().contains(entry.label);
    });
    std::vector<TensorEntry> listed;
    for (const StateEntry& entry : entries) listed.push_back({entry.key, entry.dtype, entry.shape});
    listed.push_back({checksum_key, DType::U8, {std::ssize(checksum.bytes())}});

    std::optional<SafetensorsWriter> file;
    if (session.steps().recipe().parallel.rank == 0)
        file.emplace(path, listed, Safetensors::Metadata{{manifest_key, text}});
    for (const StateEntry& entry : entries) {
        if (!file && !entry.is_share) continue;
        const Tensor whole = read_whole(session, entry);
        if (!file) continue;
        checksum.add(entry.key, whole);
        file->write(whole.bytes());
    }
    if (!file) return;
    file->write(checksum.bytes());
    file->commit();
}

}  // namespace ortrain
