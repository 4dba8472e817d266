#include "inputs/batch_loader.h"

#include "base/clock.h"
#include "ops/sources.h"

namespace ortrain {

bool gathers_ahead(const Examples& examples) { return examples.data && examples.data->is_costly(); }

BatchLoader::BatchLoader(const Pass& pass, Provider& provider, std::optional<uint64_t> seed)
    : pass_(pass),
      sampler_(pass.sampler(seed)),
      seed_(seed.value_or(0)),
      gathers_ahead_(!pass.frozen && (!provider.is_host() || gathers_ahead(pass.examples))) {
    if (gathers_ahead_ && !provider.is_host())
        prefetcher_ = std::make_unique<Prefetcher>(pass, dynamic_cast<DeviceProvider&>(provider), seed_);
}

FedBatch BatchLoader::at(int64_t batch, std::optional<int64_t> next) {
    const DividedBatch divided = sampler_.at(batch);
    std::vector<Part> parts = divided.parts;
    if (gathers_ahead_ && next) std::ranges::move(sampler_.at(*next).parts, back_inserter(parts));

    FedBatch fed{divided.examples, {}, pass_.work == Work::Accumulate, true};
    for (size_t i = 0; i < divided.parts.size(); ++i) {
        const auto following =
            gathers_ahead_ && i + 1 < parts.size() ? std::optional(parts[i + 1]) : std::nullopt;
        fed.parts.push_back({pass_.spec_of(parts[i], divided), parts[i].rows,
                             [this, part = parts[i], following](const Step& step, Executor& executor) {
                                 const Stopwatch watch;
                                 write(part, step, executor);
                                 if (following && step.work == pass_.work) expect(*following);
                                 seconds_ += watch.seconds();
                             }});
    }
    return fed;
}

void BatchLoader::for_each(const DataParallel& parallel, const std::function<void(const Feed&)>& visit) {
    const int64_t batches = pass_.examples.batches_per_epoch();
    for (int64_t batch = parallel.rank; batch < batches; batch += parallel.ranks) {
        const int64_t next = batch + parallel.ranks;
        visit(at(batch, next < batches ? std::optional(next) : std::nullopt).parts.front());
    }
}

Feed BatchLoader::fillers() {
    const DividedBatch largest = sampler_.shapes().front();
    Part part = largest.parts.front();
    part.rows.assign(part.examples, pass_.examples.rows.back());
    return {pass_.spec_of(part, largest), part.rows,
            [this, part](const Step& step, Executor& executor) { write(part, step, executor); }};
}

void BatchLoader::write(const Part& part, const Step& step, Executor& executor) {
    for (const Value input : step.data) check_fits(part, input);
    if (prefetcher_ && step.work == pass_.work) return prefetcher_->write(part, step, executor);
    write_from_host(part, step, executor);
}

void BatchLoader::check_fits(const Part& part, Value input) const {
    if (pass_.examples.is_synthetic()) return;
    const Extents gathered = pass_.examples.field_for(input).batch_shape(part.examples, part.lengths);
    if (element_count(gathered) == product(input.shape()).constant()) return;
    throw bad_input("'{}' would be {} for a batch of {}, with no examples on axis 0; choose another --target",
                    label_of(input), input.type(), part.examples);
}

void BatchLoader::write_from_host(const Part& part, const Step& step, Executor& executor) {
    const bool is_staged = gathering_.valid() && step.work == pass_.work && expected_ == part;
    if (is_staged) gathering_.get();
    for (const Value input : step.data) {
        const std::string& name = label_of(input);
        if (pass_.examples.is_synthetic()) {
            executor.write(name, synthetic(part, input));
            continue;
        }
        const Field& field = pass_.examples.field_for(input);
        const Tensor batch =
            is_staged ? staged(part, field).reshaped(to_extents(input.shape())) : executor.input_room(name);
        if (!is_staged) gather(part, field, batch);
        executor.write(name, batch);
    }
}

void BatchLoader::expect(const Part& part) {
    if (prefetcher_) return prefetcher_->expect(part);
    if (gathering_.valid()) gathering_.wait();
    expected_ = part;
    std::vector<Tensor> batches;
    for (const Field& field : pass_.examples.fields) batches.push_back(staged(part, field));
    gathering_ = std::async(std::launch::async, [this, batches] {
        for (size_t i = 0; i < batches.size(); ++i) gather(expected_, pass_.examples.fields[i], batches[i]);
    });
}

void BatchLoader::gather(const Part& part, const Field& field, const Tensor& batch) const {
    field.gather({part.rows, part.lengths, part.augmentation, pass_.examples.rows}, batch.bytes());
}

const Tensor& BatchLoader::synthetic(const Part& part, Value input) {
    const auto [place, is_new] = synthetic_.try_emplace({label_of(input), part.first});
    if (is_new) {
        const int64_t skipped = product(input.shape()).constant() * part.first / part.examples;
        place->second = synthetic_tensor(input, pass_.examples.ranges, seed_, skipped);
    }
    return place->second;
}

Tensor BatchLoader::staged(const Part& part, const Field& field) {
    const Extents shape = field.batch_shape(part.examples, part.lengths);
    std::vector<std::byte>& room = staging_[field.name()];
    room.resize(std::max<size_t>(room.size(), element_count(shape) * size_of(field.dtype())));
    return {field.dtype(), shape, {std::shared_ptr<void>(), room.data()}};
}

}  // namespace ortrain
