#include "train/frozen_store.h"

namespace ortrain {

FrozenStore::FrozenStore(const Pass& pass) : pass_(pass) {
    ensure(std::ranges::is_sorted(pass.examples.rows), "a pass lists its rows in order");
    for (const FrozenOutput& output : pass.frozen_outputs)
        outputs_.emplace_back(DType::U8, Extents{std::ssize(pass.examples.rows), output.bytes});
}

std::span<std::byte> FrozenStore::place_of(size_t output, int64_t row) const {
    const Rows& rows = pass_.examples.rows;
    const int64_t bytes = pass_.frozen_outputs[output].bytes;
    return outputs_[output].bytes().subspan((std::ranges::lower_bound(rows, row) - rows.begin()) * bytes,
                                            bytes);
}

void FrozenStore::keep(std::span<const int64_t> rows, const Executor& executor) {
    for (size_t output = 0; output < outputs_.size(); ++output) {
        const Tensor batch = executor.read_output(frozen_port(output));
        for (size_t i = 0; i < rows.size(); ++i) {
            const std::span place = place_of(output, rows[i]);
            std::ranges::copy(batch.bytes().subspan(i * place.size(), place.size()), place.begin());
        }
    }
}

Feed FrozenStore::with_outputs(Feed feed) const {
    feed.write = [this, rows = feed.rows, write = feed.write](const Step& step, Executor& executor) {
        write(step, executor);
        for (size_t output = 0; output < outputs_.size(); ++output) {
            if (!executor.has_input(frozen_port(output))) continue;
            const Tensor batch = executor.input_room(frozen_port(output));
            auto next = batch.bytes().begin();
            for (const int64_t row : rows) next = std::ranges::copy(place_of(output, row), next).out;
            executor.write(frozen_port(output), batch);
        }
    };
    return feed;
}

}  // namespace ortrain
