#include <algorithm>
#include <cmath>
#include <random>

#include "kernels/reference/loops.h"

namespace ortrain::reference {
namespace {

using Row = std::vector<double>;
using Matrix = std::vector<Row>;

double dot(const Row& a, const Row& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

void add_multiple(Row& sum, double factor, const Row& row) {
    for (size_t i = 0; i < sum.size(); ++i) sum[i] += factor * row[i];
}

Matrix zeros_like(const Matrix& matrix) { return {matrix.size(), Row(matrix[0].size())}; }

/// One head of the keys and values, with the heads of the queries that it serves. It takes the softmax's
/// totals from its scores, and never from the saved ones.
class Group {
public:
    Group(const kernel::FlashAttention& attention, const Call& call, int64_t example, int64_t head)
        : attention_(attention),
          call_(call),
          example_(example),
          head_(head),
          k_(read(1, head)),
          v_(read(2, head)),
          dk_(zeros_like(k_)),
          dv_(zeros_like(v_)) {}

    void run() {
        const int64_t size = call_.input(0).view.shape[1] / call_.input(1).view.shape[1];
        const bool is_forward = attention_.pass == kernel::Attention::Pass::Forward;
        for (int64_t head = head_ * size; head < (head_ + 1) * size; ++head)
            is_forward ? forward(head) : gradient(head);
        if (is_forward) return;
        write(1, head_, dk_);
        write(2, head_, dv_);
    }

private:
    Matrix read(int input, int64_t head) const {
        const Input from = call_.input(input);
        Matrix matrix(from.view.shape[2], Row(from.view.shape[3]));
        for_each_index(std::span(from.view.shape).last(2), [&](Index at) {
            matrix[at[0]][at[1]] =
                load_number(from.view.dtype, from.address({{example_, head, at[0], at[1]}}));
        });
        return matrix;
    }

    void write(int output, int64_t head, const Matrix& matrix) const {
        const Output to = call_.output(output);
        for_each_index(std::span(to.view.shape).last(2), [&](Index at) {
            to.set({{example_, head, at[0], at[1]}}, {.number = matrix[at[0]][at[1]]});
        });
    }

    /// The probabilities, with each row's log-sum-exp.
    std::pair<Matrix, Matrix> softmax(const Matrix& q, int64_t head) const {
        const FlashOptions& options = attention_.options;
        Matrix rows =
            options.has_bias ? read(kernel::FlashAttention::bias, head) : Matrix(q.size(), Row(k_.size()));
        Matrix totals;
        for (size_t query = 0; query < q.size(); ++query) {
            Row& row = rows[query];
            for (size_t key = 0; key < row.size(); ++key)
                row[key] +=
                    options.is_causal && key > query ? -HUGE_VAL : options.scale * dot(q[query], k_[key]);
            const double highest = std::ranges::max(row);
            double total = 0;
            for (double& weight : row) total += weight = std::exp(weight - highest);
            for (double& weight : row) weight /= total;
            totals.push_back({highest + std::log(total)});
        }
        return {rows, totals};
    }

    /// What dropout multiplies each probability by. To stand in for another provider, it takes that one's
    /// choices in the place of the seed: a bool for each score.
    Matrix factors(int64_t head) const {
        const double dropout = attention_.options.dropout;
        Matrix rows(call_.input(0).view.shape[2], Row(k_.size(), 1));
        if (dropout == 0) return rows;
        const Input seed = call_.input(attention_.seed());
        if (seed.view.dtype == DType::Bool) {
            rows = read(attention_.seed(), head);
        } else {
            std::seed_seq words{seed.at({}).integer, seed.at({}).integer >> 32, example_, head};
            std::mt19937 random(words);
            for (Row& row : rows) std::ranges::generate(row, [&] { return random() * 0x1p-32 >= dropout; });
        }
        for (Row& row : rows) {
            for (double& factor : row) factor /= 1 - dropout;
        }
        return rows;
    }

    void forward(int64_t head) const {
        const auto [weights, totals] = softmax(read(0, head), head);
        const Matrix kept = factors(head);
        Matrix y(weights.size(), Row(v_[0].size()));
        for (size_t query = 0; query < y.size(); ++query) {
            for (size_t key = 0; key < v_.size(); ++key)
                add_multiple(y[query], weights[query][key] * kept[query][key], v_[key]);
        }
        write(0, head, y);
        write(1, head, totals);
    }

    void gradient(int64_t head) {
        const Matrix q = read(0, head);
        const Matrix dy = read(attention_.dy(), head);
        const Matrix weights = softmax(q, head).first;
        const Matrix kept = factors(head);
        Matrix dq = zeros_like(q);
        for (size_t query = 0; query < q.size(); ++query) {
            Row slopes = kept[query];
            for (size_t key = 0; key < v_.size(); ++key) slopes[key] *= dot(dy[query], v_[key]);
            const double mean = dot(weights[query], slopes);
            for (size_t key = 0; key < v_.size(); ++key) {
                const double slope = attention_.options.scale * weights[query][key] * (slopes[key] - mean);
                add_multiple(dq[query], slope, k_[key]);
                add_multiple(dk_[key], slope, q[query]);
                add_multiple(dv_[key], weights[query][key] * kept[query][key], dy[query]);
            }
        }
        write(0, head, dq);
    }

    const kernel::FlashAttention& attention_;
    const Call& call_;
    int64_t example_;
    int64_t head_;
    Matrix k_;
    Matrix v_;
    Matrix dk_;
    Matrix dv_;
};

}  // namespace

void run(const kernel::FlashAttention& attention, const Call& call) {
    for_each_index(std::span(call.input(1).view.shape).first(2),
                   [&](Index at) { Group(attention, call, at[0], at[1]).run(); });
}

}  // namespace ortrain::reference
