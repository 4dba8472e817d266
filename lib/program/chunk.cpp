#include "program/chunk.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "program/cost.h"
#include "program/merge.h"
#include "program/split.h"
#include "program/uses.h"

namespace ortrain {
namespace {

/// A tensor of fewer pieces than this is left whole.
constexpr int64_t fewest_pieces = 5;

/// Each piece makes the program longer.
constexpr int64_t most_pieces_of_any = 32;

/// A GEMM prepares its weights again for each piece, which this many rows outweigh.
constexpr int64_t fewest_matrix_rows = 256;
constexpr int64_t fewest_pixels = 2048;

struct Member {
    int place;
    Split split;
};

/// Calls `visit(view, axis)` for a kernel's inputs and outputs.
void for_each_operand(const Kernel& kernel, const Split& split, const auto& visit) {
    for (size_t i = 0; i < kernel.inputs.size(); ++i) visit(kernel.inputs[i], split.inputs[i]);
    for (size_t i = 0; i < kernel.outputs.size(); ++i) visit(kernel.outputs[i], split.outputs[i]);
}

/// Kernels that can take turns piece by piece, and those that have to wait for the last piece.
struct Stretch {
    std::vector<Member> members;
    Touched inside;
    std::set<BufferId> totals;  ///< which no member can read
    std::set<BufferId> shared;  ///< which a member reads across pieces, so that none can write them
    int64_t extent = 0;         ///< that the number of pieces must divide
    int64_t largest = 0;        ///< of its temporaries, in bytes
    int64_t total_bytes = 0;

    std::vector<int> deferred;
    Touched after;
};

/// Writes out the pieces of a stretch.
class Unroller {
public:
    Unroller(Program& program, const Uses& uses, std::span<const Member> members, int64_t pieces)
        : program_(program), uses_(uses), members_(members), pieces_(pieces) {
        for (const Member& member : members) places_.insert(member.place);
    }

    void emit(std::vector<Kernel>& kernels) {
        for (piece_ = 0; piece_ < pieces_; ++piece_) {
            parts_.clear();
            for (const Member& member : members_) emit(member, kernels);
        }
    }

private:
    bool stays_inside(BufferId buffer) const {
        const auto is_member = [&](int place) { return places_.contains(place); };
        return !uses_.is_port[buffer] && !uses_.writers[buffer].empty() &&
               std::ranges::all_of(uses_.writers[buffer], is_member) &&
               std::ranges::all_of(uses_.readers[buffer], is_member);
    }

    /// What only the stretch sees needs room for just one piece.
    void move_to_part(View& view) {
        if (!stays_inside(view.buffer)) return;
        const int64_t bytes = program_.buffers[view.buffer].bytes / pieces_;
        if (!parts_.contains(view.buffer))
            parts_[view.buffer] = add_buffer_like(program_, view.buffer, bytes);
        view.buffer = parts_[view.buffer];
        view.offset -= piece_ * bytes / size_of(view.dtype);
    }

    void emit(const Member& member, std::vector<Kernel>& kernels) {
        Kernel kernel = piece_of(program_.kernels[member.place], member.split, piece_, pieces_);
        std::vector<Kernel> joins;
        for (View& input : kernel.inputs) move_to_part(input);
        for (int i = 0; i < std::ssize(kernel.outputs); ++i) {
            if (moves(kernel.outputs[i], member.split.outputs[i])) {
                move_to_part(kernel.outputs[i]);
            } else if (auto join = add_to_total(kernel, i)) {
                joins.push_back(std::move(*join));
            }
        }
        kernels.push_back(std::move(kernel));
        std::ranges::move(joins, std::back_inserter(kernels));
    }

    /// Each running total is a buffer of its own, and the last is the one that the whole kernel wrote.
    std::optional<Kernel> add_to_total(Kernel& kernel, int output) {
        BufferId& written = kernel.outputs[output].buffer;
        const BufferId whole = written;
        const auto another = [&] { return add_buffer_like(program_, whole, program_.buffers[whole].bytes); };
        written = piece_ + 1 == pieces_ ? whole : another();
        const BufferId earlier = std::exchange(totals_[whole], written);
        if (piece_ == 0 || continue_from(kernel, earlier)) return std::nullopt;
        written = another();
        return joined(kernel, output, earlier, written, totals_[whole]);
    }

    Program& program_;
    const Uses& uses_;
    std::span<const Member> members_;
    std::set<int> places_;
    int64_t pieces_;
    int64_t piece_ = 0;
    std::map<BufferId, BufferId> parts_;
    std::map<BufferId, BufferId> totals_;
};

/// Goes through the kernels in order. Each joins the open stretch, moves ahead of it, waits for it, or ends
/// it.
class Chunker {
public:
    /// With a number of pieces, every kernel on the batch counts as large.
    Chunker(Program& program, int64_t piece_bytes, int64_t pieces)
        : program_(program), uses_(program), piece_bytes_(piece_bytes), pieces_(pieces) {
        std::vector<bool> inputs(program.buffers.size());
        for (const Port& port : program.inputs) inputs[port.buffer] = true;
        on_batch_ = kernels_after(program, inputs);
        if (pieces > 0) include_fills();
    }

    void run() {
        for (int place = 0; place < std::ssize(program_.kernels); ++place) take(place);
        close();
        program_.kernels = std::move(kernels_);
    }

private:
    /// The zeros round a slice's gradient read no data. Left whole, they would keep its buffer whole.
    void include_fills() {
        for (const std::vector<int>& writers : uses_.writers) {
            if (std::ranges::none_of(writers, [&](int place) -> bool { return on_batch_[place]; })) continue;
            for (const int place : writers) on_batch_[place] = true;
        }
    }

    bool is_temporary(BufferId buffer) const {
        const BufferKind kind = program_.buffers[buffer].kind;
        return kind == BufferKind::Activation || kind == BufferKind::Gradient;
    }

    /// The bytes of the largest temporary that it divides.
    int64_t largest_of(const Member& member) const {
        int64_t largest = 0;
        for_each_operand(program_.kernels[member.place], member.split, [&](const View& view, int axis) {
            const Buffer& buffer = program_.buffers[view.buffer];
            if (is_temporary(view.buffer) && is_outermost(view, axis, buffer))
                largest = std::max(largest, buffer.bytes);
        });
        return largest;
    }

    bool is_large(const Member& member) const {
        return pieces_ > 0 || largest_of(member) >= fewest_pieces * piece_bytes_;
    }

    /// The bytes that a split divides cleanly, or nothing if it does not suit the stretch.
    std::optional<int64_t> merit(const Kernel& kernel, const Split& split, const Stretch& stretch) const {
        const int64_t extent = std::gcd(stretch.extent, split.extent);
        bool fits = pieces_ > 0 ? extent % pieces_ == 0 : extent > 1;
        int64_t bytes = 0;
        for_each_operand(kernel, split, [&](const View& view, int axis) {
            const Buffer& buffer = program_.buffers[view.buffer];
            const bool clean = is_outermost(view, axis, buffer);
            if (is_state(buffer.kind) && moves(view, axis)) fits = false;
            if (stretch.inside.written.contains(view.buffer) &&
                (!clean || stretch.totals.contains(view.buffer)))
                fits = false;
            bytes += clean ? buffer.bytes : 0;
        });
        for (size_t i = 0; i < kernel.outputs.size(); ++i) {
            const View& view = kernel.outputs[i];
            const Buffer& buffer = program_.buffers[view.buffer];
            const bool is_whole_total = uses_.writers[view.buffer].size() == 1 &&
                                        distinct_elements(view) * size_of(view.dtype) == buffer.bytes;
            fits &= is_temporary(view.buffer) && !stretch.shared.contains(view.buffer) &&
                    (moves(view, split.outputs[i]) ? is_outermost(view, split.outputs[i], buffer)
                                                   : is_whole_total);
        }
        return fits ? std::optional(bytes) : std::nullopt;
    }

    std::optional<Member> as_member(int place, const Stretch& stretch) const {
        const Kernel& kernel = program_.kernels[place];
        std::optional<Member> best;
        int64_t most = 0;
        if (!on_batch_[place] || stretch.after.must_precede(kernel)) return best;
        for (Split& split : splits_of(kernel)) {
            if (const int64_t bytes = merit(kernel, split, stretch).value_or(0); bytes > most) {
                best = {place, std::move(split)};
                most = bytes;
            }
        }
        return best;
    }

    int64_t total_bytes_of(const Member& member) const {
        const View& output = program_.kernels[member.place].outputs[0];
        return moves(output, member.split.outputs[0]) ? 0 : program_.buffers[output.buffer].bytes;
    }

    /// Totals are all live together, so they must not outweigh what chunking saves.
    bool is_worth_joining(const Member& member, bool depends) const {
        if (pieces_ > 0) return true;
        if (open_.total_bytes + total_bytes_of(member) > std::max(open_.largest, largest_of(member)))
            return false;
        return is_large(member) || (depends && is_map(program_.kernels[member.place]));
    }

    void take(int place) {
        const Kernel& kernel = program_.kernels[place];
        const bool depends = open_.inside.must_precede(kernel) || open_.after.must_precede(kernel);
        if (const auto member = as_member(place, open_); member && is_worth_joining(*member, depends))
            return join(*member);
        if (!depends) return kernels_.push_back(kernel);

        const auto alone = as_member(place, {});
        if (alone && (pieces_ > 0 ? is_gemm(kernel) : is_large(*alone))) {
            close();
            return join(*alone);
        }
        open_.deferred.push_back(place);
        open_.after.add(kernel);
        // Or else whatever is free to move would go ahead of all the later layers.
        if (is_gemm(kernel)) close();
    }

    void join(const Member& member) {
        const Kernel& kernel = program_.kernels[member.place];
        for (size_t i = 0; i < kernel.inputs.size(); ++i) {
            const View& input = kernel.inputs[i];
            if (!is_outermost(input, member.split.inputs[i], program_.buffers[input.buffer]))
                open_.shared.insert(input.buffer);
        }
        for (size_t i = 0; i < kernel.outputs.size(); ++i) {
            if (!moves(kernel.outputs[i], member.split.outputs[i]))
                open_.totals.insert(kernel.outputs[i].buffer);
        }
        open_.inside.add(kernel);
        open_.extent = std::gcd(open_.extent, member.split.extent);
        open_.largest = std::max(open_.largest, largest_of(member));
        open_.total_bytes += total_bytes_of(member);
        open_.members.push_back(member);
    }

    /// The most pieces that leave a GEMM its speed.
    int64_t most_pieces(const Member& member) const {
        const Kernel& kernel = program_.kernels[member.place];
        int64_t weights = 0;
        for_each_operand(kernel, member.split, [&](const View& view, int axis) {
            if (!moves(view, axis)) weights = std::max(weights, distinct_elements(view));
        });
        // A pool shares whole images among threads best.
        if (std::holds_alternative<kernel::Pool>(kernel.kind)) return member.split.extent / 2;
        if (!is_gemm(kernel) || weights == 0) return open_.extent;
        const double rows = cost_of(kernel).flops / 2 / weights;
        return static_cast<int64_t>(
            rows / (std::holds_alternative<kernel::Conv>(kernel.kind) ? fewest_pixels : fewest_matrix_rows));
    }

    int64_t choose_pieces(std::span<const Member> members) const {
        const auto is_a_map = [&](const Member& member) { return is_map(program_.kernels[member.place]); };
        if (members.size() < 2 || std::ranges::all_of(members, is_a_map)) return 1;
        if (pieces_ > 0) return pieces_;
        int64_t most = most_pieces_of_any;
        for (const Member& member : members) most = std::min(most, most_pieces(member));
        int64_t chosen = 1;
        for (int64_t pieces = 2; pieces <= most && chosen * piece_bytes_ < open_.largest; ++pieces) {
            if (open_.extent % pieces == 0) chosen = pieces;
        }
        return chosen;
    }

    void close() {
        std::span<const Member> members = open_.members;
        while (!members.empty() && !is_large(members.back())) members = members.first(members.size() - 1);
        const int64_t pieces = choose_pieces(members);
        std::vector<int> whole = std::move(open_.deferred);
        for (const Member& member : std::span(open_.members).subspan(pieces > 1 ? members.size() : 0))
            whole.push_back(member.place);
        std::ranges::sort(whole);

        if (pieces > 1) Unroller(program_, uses_, members, pieces).emit(kernels_);
        for (const int place : whole) kernels_.push_back(program_.kernels[place]);
        open_ = {};
    }

    Program& program_;
    Uses uses_;
    int64_t piece_bytes_;
    int64_t pieces_;
    std::vector<bool> on_batch_;  ///< by kernel
    Stretch open_;
    std::vector<Kernel> kernels_;
};

}  // namespace

void chunk_large_tensors(Program& program, int64_t piece_bytes) { Chunker(program, piece_bytes, 0).run(); }

void chunk_batch(Program& program, int64_t pieces) {
    if (pieces > 1) Chunker(program, 0, pieces).run();
}

}  // namespace ortrain
