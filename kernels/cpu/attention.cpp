#include <cmath>
#include <utility>

#include "kernels/cpu/engine.h"
#include "kernels/cpu/scores.h"
#include "kernels/cpu/threads.h"
#include "ops/packed_attention.h"

// One head at a time, and a block of queries at a time. A block's scores stay in the cache, and the gradient
// computes them again.
namespace ortrain::cpu {
namespace {

constexpr int64_t most_queries = 4 * max_mr;

/// The forward pass has no dy, and writes y in the place of dq.
struct Head {
    StoredMatrix q, k, v, bias, dy;
    StoredMatrix dq, dk, dv;
    int64_t shared_keys = 0;  ///< from the first, whose gradients an earlier example has begun
};

/// What to prefetch of three matrices during a block of queries: as large a part of each as the block is of
/// all.
Prefetch part_of(std::array<const StoredMatrix*, 3> matrices, Range queries, int64_t all_queries) {
    Prefetch prefetch;
    std::ranges::transform(matrices, prefetch.next.begin(), [&](const StoredMatrix* matrix) {
        const int64_t rows = matrix->rows.extent;
        return matrix->band({queries.begin * rows / all_queries, queries.end * rows / all_queries})
            .footprint();
    });
    return prefetch;
}

StoredMatrix stored(const Matrix& matrix) { return StoredMatrix::of(matrix); }

/// One thread's work on heads of one shape.
class HeadWorker {
public:
    /// Lays out its copies from `memory`, which may be null where only `floats()` is wanted.
    HeadWorker(const Kernel& kernel, const Engine& engine, float* memory)
        : attention_(std::get<kernel::Attention>(kernel.kind)),
          engine_(engine),
          scale_(static_cast<float>(attention_.scale)),
          memory_(memory) {
        const int64_t keys = kernel.inputs[3].shape.back();
        const int64_t key_width = kernel.inputs[1].shape.back();
        const int64_t value_width = kernel.inputs[2].shape.back();
        const int64_t width = std::max(key_width, value_width);
        const int64_t queries = even_piece(kernel.inputs[3].shape.end()[-2],
                                           align_up(most_queries, engine.mr), std::max(max_mr, engine.mr));
        k_ = take(keys, key_width);
        v_ = take(keys, value_width);
        q_ = take(queries, key_width);
        y_ = take(queries, value_width);
        weights_ = take(queries, keys);
        k_columns_ = take_floats(engine.packed_b_floats(key_width, keys));
        if (!engine.is_float32()) {
            packed_a_ = take_floats(std::max(engine.packed_a_floats(queries, std::max(keys, width)),
                                             engine.packed_a_floats(keys, queries)));
        }
        if (attention_.pass == kernel::Attention::Pass::Forward) {
            v_rows_ = take_floats(engine.packed_b_floats(keys, value_width));
            return;
        }
        slopes_ = take(queries, keys);
        k_rows_ = take_floats(engine.packed_b_floats(keys, key_width));
        v_columns_ = take_floats(engine.packed_b_floats(value_width, keys));
        packed_block_ = take_floats(engine.packed_b_floats(queries, width));
    }

    int64_t floats() const { return floats_; }

    /// A head has a little of many rows, which the processor would not think to fetch. So each asks for the
    /// next.
    void forward(const Head& head, const Head& next) const {
        const PackedB k_columns = pack_scaled(readable(head.k, k_).transposed());
        const PackedB v_rows = engine_.packed_b(readable(head.v, v_), v_rows_);
        for_each_block(head, next, k_columns, [&](const Block& block) {
            multiply_out(block.weights, from_key(v_rows, block.keys), head.dq.band(block.queries), y_);
        });
    }

    /// Once k and v are packed, their copies make way for the sums of their gradients.
    void gradient(const Head& head, const Head& next) const {
        const StoredMatrix k = readable(head.k, k_);
        const PackedB k_columns = pack_scaled(k.transposed());
        const PackedB k_rows = engine_.packed_b(k, k_rows_);
        const PackedB v_columns = engine_.packed_b(readable(head.v, v_).transposed(), v_columns_);
        const Matrix dk = begin_sums(head.dk, head.shared_keys, k_);
        const Matrix dv = begin_sums(head.dv, head.shared_keys, v_);
        for_each_block(head, next, k_columns, [&](const Block& block) {
            const auto& [queries, keys, q, weights] = block;
            const Matrix slopes = slopes_.block({0, queries.size()}, keys);
            const StoredMatrix dy = readable(head.dy.band(queries), y_);
            multiply_add(weights.transposed(), dy, dv.band(keys));
            multiply(dy, v_columns.some_columns(keys), {}, stored(slopes),
                     part_of({&next.dy, &head.dk, &head.dv}, queries, head.q.rows.extent));
            softmax_gradient_rows(weights, slopes, scale_);
            multiply_add(slopes.transposed(), q, dk.band(keys));
            multiply_out(slopes, from_key(k_rows, keys), head.dq.band(queries), q_);
        });
        head.dk.write(dk);
        head.dv.write(dv);
    }

    void write_zeros(const StoredMatrix& output) const {
        const Matrix row{output.columns.extent == k_.columns ? k_.data : v_.data, 1, output.columns.extent};
        clear(row);
        output.write({row.data, output.rows.extent, row.columns, 0});
    }

private:
    /// Some queries, the keys that they see, and their weights for those keys.
    struct Block {
        Range queries;
        Range keys;
        StoredMatrix q;
        Matrix weights;
    };

    float* take_floats(int64_t count) {
        const int64_t offset = std::exchange(floats_, floats_ + count);
        return memory_ ? memory_ + offset : nullptr;
    }

    Matrix take(int64_t rows, int64_t columns) {
        return {take_floats(rows * odd_stride(columns)), rows, columns, odd_stride(columns)};
    }

    static Matrix begin_sums(const StoredMatrix& gradient, int64_t begun, const Matrix& room) {
        if (begun > 0) gradient.band({0, begun}).read(room.band({0, begun}));
        clear(room.band({begun, gradient.rows.extent}));
        return room.band({0, gradient.rows.extent});
    }

    /// The matrix itself if a bf16 engine packs it, and otherwise its copy in `room`.
    StoredMatrix readable(const StoredMatrix& matrix, const Matrix& room) const {
        if (!engine_.is_float32() && engine_.packs(matrix)) return matrix;
        const Matrix copy = room.band({0, matrix.rows.extent});
        matrix.read(copy);
        return stored(copy);
    }

    /// The packed keys carry the scale.
    PackedB pack_scaled(const StoredMatrix& keys) const {
        PackedB packed = engine_.packed_b(keys, k_columns_);
        if (!engine_.is_float32()) {
            packed.factor = scale_;
            return packed;
        }
        float* words = packed.data;
        const int64_t count = PackedB::floats_for(packed.rows, packed.columns);
        const float scale = scale_;
#pragma omp simd
        for (int64_t i = 0; i < count; ++i) words[i] *= scale;
        return packed;
    }

    PackedB from_key(const PackedB& packed, Range keys) const {
        return packed.from_row(engine_.words(keys.begin));
    }

    void multiply(const StoredMatrix& a, const PackedB& b, const StoredMatrix& addend, const StoredMatrix& c,
                  const Prefetch& prefetch) const {
        engine_.multiply(engine_.packed_a(a, packed_a_), b, addend, c, prefetch);
    }

    void multiply_add(const Matrix& a, const StoredMatrix& b, const Matrix& sums) const {
        multiply(stored(a), engine_.packed_b(b, packed_block_), stored(sums), stored(sums), {});
    }

    /// A B goes through `room`, while the rows of the output arrive in the cache.
    void multiply_out(const Matrix& a, const PackedB& b, const StoredMatrix& output,
                      const Matrix& room) const {
        const Matrix c = room.band({0, a.rows});
        multiply(stored(a), b, {}, stored(c), {.next = {output.footprint()}});
        output.write(c);
    }

    void for_each_block(const Head& head, const Head& next, const PackedB& k_columns,
                        const auto& visit) const {
        const Range all{0, head.q.rows.extent};
        for (Range queries = all.first(q_.rows); !queries.empty(); queries = all.after(queries)) {
            const Range rows{0, queries.size()};
            const Matrix bias = weights_.block(rows, {0, head.k.rows.extent});
            const StoredMatrix q = readable(head.q.band(queries), q_);
            head.bias.band(queries).read(bias);
            for (int64_t i = 0; i < rows.end; ++i)
                std::fill_n(bias.at(i, bias.columns), -bias.columns & (line_floats - 1), -INFINITY);

            const Range keys = visible_keys(head.bias.rows.stride == 0 ? bias.band({0, 1}) : bias,
                                            std::max(panel_columns, engine_.kr));
            const Matrix weights = bias.block(rows, keys);
            multiply(q, k_columns.some_columns(keys), stored(weights), stored(weights),
                     part_of({&next.q, &next.k, &next.v}, queries, all.end));
            softmax_rows(weights, attention_.zero_if_all_masked);
            visit(Block{queries, keys, q, weights});
        }
    }

    const kernel::Attention& attention_;
    const Engine& engine_;
    float scale_;
    float* memory_;
    int64_t floats_ = 0;

    Matrix k_, v_;                     ///< of the head
    Matrix q_, y_, weights_, slopes_;  ///< of a block

    /// Room for packed operands.
    float *k_columns_{}, *k_rows_{}, *v_columns_{}, *v_rows_{}, *packed_block_{}, *packed_a_{};
};

int64_t heads_of(const View& view) { return view.size() / (view.shape.end()[-2] * view.shape.back()); }

StoredMatrix matrix_of(const View& view, const std::byte* data, int64_t head) {
    StoredMatrix matrix = StoredMatrix::of(view);
    matrix.data = const_cast<std::byte*>(data) + matrix_offset(view, head) * size_of(view.dtype);
    return matrix;
}

/// Only a faster engine repays packing each block of weights, which the float32 engine reads where it lies.
const Engine& engine_for(const Kernel& kernel) {
    const Engine& engine =
        choose_engine(StoredMatrix::of(kernel.inputs[0]), StoredMatrix::of(kernel.inputs[1]).transposed());
    return engine.per_word > 1 ? engine : float32_engine;
}

Head head_at(const Kernel& kernel, const Operands& operands, int64_t head) {
    const auto in = [&](int i) { return matrix_of(kernel.inputs[i], operands.inputs[i], head); };
    const auto out = [&](int i) { return matrix_of(kernel.outputs[i], operands.outputs[i], head); };
    if (kernel.outputs.size() == 1) return {in(0), in(1), in(2), in(3), {}, out(0)};
    return {in(0), in(1), in(2), in(3), in(4), out(0), out(1), out(2)};
}

/// The heads of a batch whose tokens are packed: each example sees a few rows of each.
class PackedHeads {
public:
    PackedHeads(const Kernel& kernel, const Operands& operands)
        : kernel_(kernel),
          operands_(operands),
          length_(kernel.inputs[3].shape.back()),
          places_(reinterpret_cast<const int64_t*>(operands.inputs.end()[-2])),
          spans_(reinterpret_cast<const Span*>(operands.inputs.back()), kernel.inputs[3].shape[0]) {}

    /// An item is one head of one span. Examples with a common prefix add to the same gradients, so the
    /// first of them takes the others' turns too. The last also clears the tokens that are nobody's.
    void visit(int64_t item, const HeadWorker& worker, const auto& take) const {
        const int64_t head = item / std::ssize(spans_);
        const auto follows = [&](size_t i) { return i < spans_.size() && spans_[i].own > spans_[i].begin; };
        size_t turn = item % spans_.size();
        if (turn + 1 == spans_.size()) clear_rest(head, worker);
        if (follows(turn)) return;
        do {
            if (spans_[turn].own < spans_[turn].end) take(head_of(head, spans_[turn]));
        } while (follows(++turn));
    }

private:
    Head head_of(int64_t index, const Span& span) const {
        const int64_t* places = places_ + span.example * length_;
        const Range queries = Range{0, span.end - span.own}.shifted(places[span.own]);
        Head head = head_at(kernel_, operands_, index);
        head.shared_keys = span.own - span.begin;
        for (StoredMatrix* of_queries : {&head.q, &head.dy, &head.dq})
            *of_queries = of_queries->band(queries);
        for (StoredMatrix* of_keys : {&head.k, &head.v, &head.dk, &head.dv}) {
            if (head.shared_keys == 0) *of_keys = of_keys->band(queries);
            if (head.shared_keys > 0)
                of_keys->rows = {span.end - span.begin, of_keys->rows.stride, places + span.begin};
        }
        const int64_t among_all = span.example * heads_of(kernel_.inputs[0]) + index;
        head.bias = matrix_of(kernel_.inputs[3], operands_.inputs[3], among_all)
                        .block({span.own, span.end}, {span.begin, span.end});
        return head;
    }

    void clear_rest(int64_t head, const HeadWorker& worker) const {
        int64_t tokens = 0;
        for (const Span& span : spans_) tokens += span.end - span.own;
        for (size_t i = 0; i < kernel_.outputs.size(); ++i) {
            const StoredMatrix output = matrix_of(kernel_.outputs[i], operands_.outputs[i], head);
            if (tokens < output.rows.extent) worker.write_zeros(output.band({tokens, output.rows.extent}));
        }
    }

    const Kernel& kernel_;
    const Operands& operands_;
    int64_t length_;
    const int64_t* places_;
    std::span<const Span> spans_;
};

class AttentionKernel final : public PreparedKernel {
public:
    AttentionKernel(const Kernel& kernel, int threads)
        : kernel_(kernel),
          attention_(std::get<kernel::Attention>(kernel.kind)),
          engine_(engine_for(kernel)),
          team_(threads, heads_of(kernel.inputs[3]),
                static_cast<double>(kernel.inputs[0].size()) * kernel.inputs[3].shape.back()),
          floats_each_(HeadWorker(kernel, engine_, nullptr).floats()) {}

    KernelNeeds needs() const override { return {team_.parts() * floats_each_ * float_bytes}; }

    void run(const Operands& operands) override {
        team_.run_balanced([&](int part, Range items) {
            const HeadWorker worker(kernel_, engine_, as_floats(operands.workspace) + part * floats_each_);
            // Each head waits for the next to be known, and prefetches it.
            Head waiting;
            const auto take = [&](const Head& next) {
                const Head head = std::exchange(waiting, next);
                if (head.q.data) is_forward() ? worker.forward(head, next) : worker.gradient(head, next);
            };
            for (int64_t item = items.begin; item < items.end; ++item) {
                attention_.is_packed ? PackedHeads(kernel_, operands).visit(item, worker, take)
                                     : take(head_at(kernel_, operands, item));
            }
            take({});
        });
    }

private:
    bool is_forward() const { return attention_.pass == kernel::Attention::Pass::Forward; }

    Kernel kernel_;
    kernel::Attention attention_;
    const Engine& engine_;
    Team team_;
    int64_t floats_each_;
};

}  // namespace

std::unique_ptr<PreparedKernel> prepare_attention(const Kernel& kernel, int threads) {
    return std::make_unique<AttentionKernel>(kernel, threads);
}

}  // namespace ortrain::cpu
