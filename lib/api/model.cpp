#include "api/model.h"

#include "api/boundary.h"
#include "api/options.h"
#include "train/json.h"
#include "train/provenance.h"

namespace ortrain::api {

Model Model::load(const std::filesystem::path& path) {
    // The caller may go on to rewrite the file, or to change its folder.
    return guarded(
        [&] { return Model(std::make_shared<Contents>(ortrain::Model::load_copy(absolute(path)))); });
}

Model Model::from_bytes(std::span<const std::byte> bytes) {
    return guarded([&] { return Model(std::make_shared<Contents>(ortrain::Model::from_bytes(bytes))); });
}

const Model::Contents& Model::contents() const {
    if (!contents_) throw bad_input("the model is null, since it was moved from");
    return *contents_;
}

void Model::build_grad(const std::filesystem::path& path, const Options& options) const {
    guarded([&] {
        const Log log = public_log();
        for (const std::string& sentence :
             cli::build_grad(contents(), path, build_grad_options(options), log))
            log.note(sentence);
    });
}

std::string Model::plan(const Options& options) const {
    return guarded([&] {
        const TrainerOptions taken = trainer_options(options);
        const Log log = public_log();
        return plan_json(Job::for_training(load_trained(contents(), taken.settings, log), taken.job, log));
    });
}

}  // namespace ortrain::api
