#include <cmath>
#include <utility>

#include "kernels/cpu/engine.h"
#include "kernels/cpu/scores.h"
#include "kernels/cpu/threads.h"

// One head at a time, and a block of queries at a time. A block's scores stay in the cache, and the gradient
// computes them again.
namespace ortrain::cpu {
namespace {

constexpr int64_t most_queries = 4 * strip_rows;

/// The forward pass has no dy, and writes y in the place of dq.
struct Head {
    StoredMatrix q, k, v, bias, dy;
    StoredMatrix dq, dk, dv;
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
        const int64_t queries =
            even_piece(kernel.inputs[0].shape.end()[-2], align_up(most_queries, engine.mr),
                       std::max(strip_rows, engine.mr));
        k_ = take(keys, key_width);
        v_ = take(keys, value_width);
        q_ = take(queries, key_width);
        y_ = take(queries, value_width);
        weights_ = take(queries, keys);
        k_columns_ = take_floats(engine.panel_floats(key_width, keys));
        if (!engine.is_float32()) {
            strips_ = take_floats(std::max(engine.strip_floats(queries, std::max(keys, width)),
                                           engine.strip_floats(keys, queries)));
        }
        if (attention_.pass == kernel::Attention::Pass::Forward) {
            v_rows_ = take_floats(engine.panel_floats(keys, value_width));
            return;
        }
        slopes_ = take(queries, keys);
        k_rows_ = take_floats(engine.panel_floats(keys, key_width));
        v_columns_ = take_floats(engine.panel_floats(value_width, keys));
        block_panels_ = take_floats(engine.panel_floats(queries, width));
    }

    int64_t floats() const { return floats_; }

    /// A head has a little of many rows, which the processor would not think to fetch. So each asks for the
    /// next.
    void forward(const Head& head, const Head& next) const {
        const Panels k_columns = pack_scaled(readable(head.k, k_).transposed());
        const Panels v_rows = engine_.packed_b(readable(head.v, v_), v_rows_);
        for_each_block(head, next, k_columns, [&](const Block& block) {
            multiply_out(block.weights, from_key(v_rows, block.keys), head.dq.band(block.queries), y_);
        });
    }

    /// Once k and v are packed, their copies make way for the sums of their gradients.
    void gradient(const Head& head, const Head& next) const {
        const StoredMatrix k = readable(head.k, k_);
        const Panels k_columns = pack_scaled(k.transposed());
        const Panels k_rows = engine_.packed_b(k, k_rows_);
        const Panels v_columns = engine_.packed_b(readable(head.v, v_).transposed(), v_columns_);
        clear(k_);
        clear(v_);
        for_each_block(head, next, k_columns, [&](const Block& block) {
            const auto& [queries, keys, q, weights] = block;
            const Matrix slopes = slopes_.block({0, queries.size()}, keys);
            const StoredMatrix dy = readable(head.dy.band(queries), y_);
            add_product(weights.transposed(), dy, v_.band(keys));
            multiply(dy, v_columns.some_columns(keys), {}, stored(slopes),
                     part_of({&next.dy, &head.dk, &head.dv}, queries, head.q.rows.extent));
            softmax_gradient_rows(weights, slopes, scale_);
            add_product(slopes.transposed(), q, k_.band(keys));
            multiply_out(slopes, from_key(k_rows, keys), head.dq.band(queries), q_);
        });
        head.dk.write(k_);
        head.dv.write(v_);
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

    /// The matrix itself if a bf16 engine packs it, and otherwise its copy in `room`.
    StoredMatrix readable(const StoredMatrix& matrix, const Matrix& room) const {
        if (!engine_.is_float32() && engine_.packs(matrix)) return matrix;
        const Matrix copy = room.band({0, matrix.rows.extent});
        matrix.read(copy);
        return stored(copy);
    }

    /// The packed keys carry the scale.
    Panels pack_scaled(const StoredMatrix& keys) const {
        Panels panels = engine_.packed_b(keys, k_columns_);
        if (!engine_.is_float32()) {
            panels.factor = scale_;
            return panels;
        }
        float* packed = panels.data;
        const int64_t count = Panels::floats_for(panels.rows, panels.columns);
        const float scale = scale_;
#pragma omp simd
        for (int64_t i = 0; i < count; ++i) packed[i] *= scale;
        return panels;
    }

    Panels from_key(const Panels& panels, Range keys) const {
        return panels.from_row(engine_.words(keys.begin));
    }

    void multiply(const StoredMatrix& a, const Panels& b, const StoredMatrix& addend, const StoredMatrix& c,
                  const Prefetch& prefetch) const {
        engine_.multiply(engine_.packed_a(a, strips_), b, addend, c, prefetch);
    }

    void add_product(const Matrix& a, const StoredMatrix& b, const Matrix& sums) const {
        multiply(stored(a), engine_.packed_b(b, block_panels_), stored(sums), stored(sums), {});
    }

    /// The product goes through `room`, while the rows of the output arrive in the cache.
    void multiply_out(const Matrix& a, const Panels& b, const StoredMatrix& output,
                      const Matrix& room) const {
        const Matrix product = room.band({0, a.rows});
        multiply(stored(a), b, {}, stored(product), {.next = {output.footprint()}});
        output.write(product);
    }

    void for_each_block(const Head& head, const Head& next, const Panels& k_columns,
                        const auto& visit) const {
        const Range all{0, head.q.rows.extent};
        for (Range queries = all.first(q_.rows); !queries.empty(); queries = all.after(queries)) {
            const Range rows{0, queries.size()};
            const Matrix bias = weights_.band(rows);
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
    float *k_columns_{}, *k_rows_{}, *v_columns_{}, *v_rows_{}, *block_panels_{}, *strips_{};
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

class AttentionKernel final : public PreparedKernel {
public:
    AttentionKernel(const Kernel& kernel, int threads)
        : kernel_(kernel),
          engine_(engine_for(kernel)),
          team_(threads, heads_of(kernel.inputs[0]),
                static_cast<double>(kernel.inputs[0].size()) * kernel.inputs[3].shape.back()),
          floats_each_(HeadWorker(kernel, engine_, nullptr).floats()) {}

    KernelNeeds needs() const override { return {team_.parts() * floats_each_ * float_bytes}; }

    void run(const Operands& operands) override {
        team_.run_balanced([&](int part, Range heads) {
            const HeadWorker worker(kernel_, engine_, as_floats(operands.workspace) + part * floats_each_);
            Head next = head_at(operands, heads.begin);
            for (int64_t i = heads.begin + 1; i <= heads.end; ++i) {
                const Head head = std::exchange(next, i < heads.end ? head_at(operands, i) : Head{});
                is_forward() ? worker.forward(head, next) : worker.gradient(head, next);
            }
        });
    }

private:
    bool is_forward() const { return kernel_.outputs.size() == 1; }

    Head head_at(const Operands& operands, int64_t head) const {
        const auto in = [&](int i) { return matrix_of(kernel_.inputs[i], operands.inputs[i], head); };
        const auto out = [&](int i) { return matrix_of(kernel_.outputs[i], operands.outputs[i], head); };
        if (is_forward()) return {in(0), in(1), in(2), in(3), {}, out(0)};
        return {in(0), in(1), in(2), in(3), in(4), out(0), out(1), out(2)};
    }

    Kernel kernel_;
    const Engine& engine_;
    Team team_;
    int64_t floats_each_;
};

}  // namespace

std::unique_ptr<PreparedKernel> prepare_attention(const Kernel& kernel, int threads) {
    return std::make_unique<AttentionKernel>(kernel, threads);
}

}  // namespace ortrain::cpu
