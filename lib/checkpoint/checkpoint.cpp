#include "checkpoint/checkpoint.h"

#include "formats/hash.h"
#include "formats/safetensors.h"
#include "model/model_hash.h"
#include "ops/sources.h"

namespace ortrain {
namespace {

namespace fs = std::filesystem;

constexpr const char* checksum_key = "checksum";

/// Over the manifest, then each tensor's key and bytes in the order of the keys.
class Checksum {
public:
    explicit Checksum(const std::string& manifest) : hash_(hash_of(manifest)) {}

    void begin(const std::string& key) { hash_ = hash_of(key, hash_); }
    void add(const Tensor& tensor) { hash_ = hash_in_pieces(tensor, hash_); }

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

void verify(const Safetensors& file, const std::optional<Tensor>& stored) {
    Checksum checksum(file.metadata.at(manifest_key));
    for (const auto& [key, tensor] : file.arrays) {
        checksum.begin(key);
        checksum.add(tensor);
    }
    if (!stored || !std::ranges::equal(stored->bytes(), checksum.bytes()))
        throw bad_input(
            "its checksum does not match, so it is damaged; restore it from a copy, or move it away");
}

Checkpoint read(const fs::path& path, bool verifies) {
    Safetensors file = open_safetensors(path);
    try {
        Manifest manifest = manifest_of(file);
        const auto stored = file.arrays.extract(checksum_key);
        if (verifies) verify(file, stored ? std::optional(stored.mapped()) : std::nullopt);
        return {path, std::move(manifest), std::move(file.arrays)};
    } catch (const Error& error) {
        throw error.within(path.string());
    }
}

bool is_frozen(const std::string& weight, const StepRecipe& recipe) {
    const auto is_it = [&](const StepRecipe::Trained& each) { return label_of(each.parameter) == weight; };
    return std::ranges::none_of(recipe.trained, is_it) &&
           std::ranges::count(recipe.statistics, weight, label_of) == 0;
}

}  // namespace

Checkpoint Checkpoint::peek(const fs::path& path) { return read(path, false); }
Checkpoint Checkpoint::open(const fs::path& path) { return read(path, true); }

void Checkpoint::check_identity(const Fingerprint& identity) const {
    if (const std::string found = differences(identity, manifest.identity, "now", "in it"); !found.empty()) {
        throw bad_input(
            "{} is of another run: {}. Repeat that run's flags, those that edit the model or read the data "
            "too, or take its weights with --init-from",
            path.string(), found);
    }
}

void Checkpoint::restore(TrainState& state) const {
    const ProgramCache& programs = state.programs();
    std::vector<std::pair<StateEntry, Tensor>> writes;
    for (const StateEntry& entry : state_entries(programs)) {
        const auto found = tensors.find(entry.key);
        if (found == tensors.end() && entry.is_weight()) {
            if (!state.changed_names().contains(entry.label)) continue;
            if (is_frozen(entry.label, programs.recipe())) {
                writes.emplace_back(entry, programs.task().model.graph().initializers.at(entry.label));
                continue;
            }
        }
        if (found == tensors.end() || !entry.fits(found->second)) {
            throw bad_input("{} has no '{}' of shape {}; take what it has with --init-from", path.string(),
                            entry.key, format_extents(entry.shape));
        }
        writes.emplace_back(entry, found->second);
    }
    for (const auto& [entry, tensor] : writes) write_whole(state, entry, tensor);
    state.progress() = manifest.progress;
}

void Checkpoint::check_is_whole_in(const ProgramCache& programs) const {
    const std::vector<StateEntry> entries = state_entries(programs);
    for (const auto& [key, tensor] : tensors) {
        if (std::ranges::binary_search(entries, key, {}, &StateEntry::key)) continue;
        throw bad_input("{} has '{}', so it is of another model or optimizer; take what fits with init-from",
                        path.string(), key);
    }
}

void write_checkpoint(const fs::path& path, TrainState& state, Manifest manifest) {
    manifest.progress = state.progress();
    const std::string text = manifest.serialize();
    Checksum checksum(text);

    std::vector<StateEntry> entries = state_entries(state.programs());
    std::erase_if(entries, [&](const StateEntry& entry) {
        return entry.is_weight() && !state.changed_names().contains(entry.label);
    });
    std::vector<TensorEntry> listed;
    for (const StateEntry& entry : entries) listed.push_back({entry.key, entry.dtype, entry.shape});
    listed.push_back({checksum_key, DType::U8, {std::ssize(checksum.bytes())}});

    std::optional<SafetensorsWriter> file;
    if (state.programs().recipe().parallel.rank == 0)
        file.emplace(path, listed, Safetensors::Metadata{{manifest_key, text}});
    for (const StateEntry& entry : entries) {
        if (!file && !entry.is_share) continue;
        checksum.begin(entry.key);
        read_whole(state, entry, [&](const Tensor& piece) {
            if (!file) return;
            checksum.add(piece);
            file->write(piece.bytes());
        });
    }
    if (!file) return;
    file->write(checksum.bytes());
    file->commit();
}

}  // namespace ortrain
