#include "ops/attention.h"
#include "ops/testing.h"
#include "program/chunk.h"
#include "runtime/compile.h"
#include "runtime/testing.h"

namespace ortrain {
namespace {

/// Grows a loss from weights of rank 3 by random steps. A seed gives the same function in either float type.
class RandomGraph {
public:
    RandomGraph(uint64_t seed, DType dtype) : dtype_(dtype) {
        bench_.generator.seed(seed);
        values_ = {weight({pick(4) + 1, pick(8) + 1, pick(4) == 0 ? 16 * pick(3) + 16 : pick(20) + 1})};
        for (int step = 0; step < 10; ++step) {
            const Value x = values_.end()[-1 - pick(std::min(step + 1, 2))];
            values_.push_back(trimmed(pick(4) == 0 ? combined(x, grown(x)) : grown(x)));
        }
        other_ = any_value();
        loss = mean_all(square(values_.back())) + mean_all(sin(values_.end()[-2])) + mean_all(any_value());
    }

    /// One step with momentum, so that the first leaves each gradient in the state. It also gives some value.
    Computation training_step() {
        Computation step{.state = weights, .outputs = {{"loss", loss}, {"other", other_}}};
        const Gradients found = gradients(loss, weights);
        for (size_t i = 0; i < found.size(); ++i) {
            const Value velocity =
                step.state.emplace_back(state(bench_.graph, velocity_of(weights[i]), weights[i].type()));
            if (!found[i]) continue;
            const Value next = 0.5 * velocity + found[i];
            step.updates.push_back({velocity, next});
            step.updates.push_back({weights[i], weights[i] - 0.02 * next});
        }
        return step;
    }

    static std::string velocity_of(Value weight) { return label_of(weight) + ".velocity"; }

    Value loss;
    Values weights;

private:
    int pick(size_t choices) { return static_cast<int>(bench_.generator() % choices); }
    Value any_value() { return values_[pick(values_.size())]; }
    static int64_t extent(Value x, int axis) { return x.dim(axis).constant(); }

    Value weight(const Shape& shape, double scale = 1) {
        const std::string label = label_of(bench_.random(to_extents(shape), -scale, scale));
        const Tensor rounded = bench_.feeds.at(label).cast(DType::F32);
        return weights.emplace_back(parameter(bench_.graph, label, rounded.cast(dtype_)));
    }

    /// With repeats, and counted from either end.
    Value indices(const Shape& shape, int64_t limit) {
        Tensor tensor(DType::I64, to_extents(shape));
        for (int64_t& index : tensor.elements<int64_t>()) index = pick(2 * limit) - limit;
        return constant(bench_.graph, tensor);
    }

    /// Another value that broadcasts to x.
    Value partner(Value x) {
        if (const Value earlier = any_value(); earlier.shape() == x.shape()) return earlier;
        Shape shape = x.shape();
        for (Dim& dim : shape) dim = pick(2) ? dim : 1;
        return weight({shape.begin() + pick(3), shape.end()});
    }

    static Value combined(Value x, Value y) { return x.shape() == y.shape() ? x + y : y; }

    static Value trimmed(Value x) {
        for (int axis = 0; axis < 3 && product(x.shape()).constant() > 1500; ++axis)
            x = slice(x, axis, 0, ceil_div(x.dim(axis), 2));
        return x;
    }

    Value grown(Value x) {
        switch (pick(7)) {
            case 0: return pointwise_step(x);
            case 1: return view_step(x, pick(3));
            case 2: return reduction_step(x, pick(3));
            case 3: return matmul_step(x);
            case 4: return window_step(x);
            case 5: return index_step(x, pick(3));
            default: return pointwise_step(view_step(x, pick(3)));
        }
    }

    Value pointwise_step(Value x) {
        switch (pick(8)) {
            case 0: return tanh(x);
            case 1: return x * sigmoid(x);
            case 2: return x + partner(x);
            case 3: return x * partner(x);
            case 4: return x / (2 + cos(partner(x)));
            case 5: return relu(x + weight({x.dim(2)}));
            case 6: return where(positions(bench_.graph, x.shape(), pick(3)) < 2, erf(x), -x);
            default: return where(random_uniform(bench_.graph, x.shape(), pick(100)) < 0.7, softplus(x), 0);
        }
    }

    Value view_step(Value x, int axis) {
        const int64_t size = extent(x, axis);
        switch (pick(8)) {
            case 0: return swap_axes(x, axis, pick(3));
            case 1: return reshape(x, {x.dim(2), x.dim(0), x.dim(1)});
            case 2: return slice(x, axis, size / 2, size - size / 2);
            case 3: return slice(x, axis, 0, divide_up(size, 2), 2);
            case 4: return flip(x, axis) - 0.5 * x;
            case 5: return concat({x, sin(x)}, axis);
            case 6: return pad_axis(x, axis, pick(3), 1, 0.25);
            default: {
                Shape repeated = unsqueeze(x, {axis}).shape();
                repeated[axis] = 2;
                return flatten(expand(unsqueeze(x, {axis}), repeated), axis, axis + 2);
            }
        }
    }

    Value reduction_step(Value x, int axis) {
        const Axes axes = pick(3) == 0 ? normalize_axes({axis, (axis + 1) % 3}, 3) : Axes{axis};
        switch (pick(9)) {
            case 0: return reduce_mean(x, axes) * x;
            case 1: return reduce_mean(x, axes);
            case 2: return x - 0.5 * reduce_max(x, axes);
            case 3: return softmax(x, axis);
            case 4: return sin(log_softmax(x, axis));
            case 5: return normalize(x, axes, 0.5) * partner(x);
            case 6: return rms_normalize(x, axes, 0.5);
            case 7: return cumulate(Combine::Sum, x, axis) / std::sqrt(extent(x, axis));
            default: {
                const Value labels = indices(squeeze(slice(x, axis, 0, 1), {axis}).shape(), extent(x, axis));
                return x + 0.2 * unsqueeze(cross_entropy(x, labels, axis), {axis});
            }
        }
    }

    Value matmul_step(Value x) {
        const double scale = 1 / std::sqrt(extent(x, 2));
        const int64_t columns = pick(20) + 1;
        switch (pick(4)) {
            case 0: return matmul(x, weight({x.dim(2), columns}, scale)) + weight({columns});
            case 1: return matmul(x, swap_axes(weight({x.dim(0), columns, x.dim(2)}, scale), 1, 2));
            case 2: return matmul(tanh(x), swap_axes(x, 1, 2)) * (scale * scale);
            default: return fused_attention(x, cos(x), x, partner(slice(x, 2, 0, 1)), {.scale = 0.1});
        }
    }

    /// Over one spatial axis, or over two that it is folded into.
    Value window_step(Value x) {
        const int64_t length = extent(x, 2);
        if (length % 2 == 0 && pick(2) == 0) x = reshape(x, {x.dim(0), x.dim(1), length / 2, 2});
        if (x.rank() == 4 && length % 4 == 0) x = reshape(x, {x.dim(0), x.dim(1), 4, length / 4});
        const int kind = pick(5);
        Window window;
        for (int axis = 2; axis < x.rank(); ++axis) {
            const int64_t size = window.size.emplace_back(pick(3) + 1);
            window.strides.push_back(pick(3) == 0 ? 2 : 1);
            window.dilations.push_back(kind > 1 && pick(4) == 0 ? 2 : 1);
            const int64_t before = window.pads_before.emplace_back(pick(size));
            window.pads_after.push_back(
                std::max<int64_t>(pick(size), window.span(axis - 2) - before - extent(x, axis)));
        }
        const Value y = kind == 0   ? max_pool(x, window)
                        : kind == 1 ? average_pool(x, window)
                                    : convolved(x, window);
        return flatten(y, 2, y.rank());
    }

    Value convolved(Value x, const Window& window) {
        const int64_t channels = extent(x, 1);
        const int64_t groups = std::array<int64_t, 4>{1, 1, channels, 2 - channels % 2}[pick(4)];
        Shape shape{groups * (groups == 1 ? pick(8) + 1 : pick(2) + 1), channels / groups};
        shape.insert(shape.end(), window.size.begin(), window.size.end());
        return conv(x, weight(shape, 1 / std::sqrt(channels / groups * element_count(window.size))), window,
                    groups);
    }

    Value index_step(Value x, int axis) {
        const int64_t size = extent(x, axis);
        const Value rows = indices({pick(6) + 1}, size);
        switch (pick(4)) {
            case 0: return gather(x, rows, axis);
            case 1: return gather_elements(x, indices(x.shape(), size), axis);
            case 2: return scatter(Combine::Sum, x, rows, sin(gather(flip(x, axis), rows, axis)), axis) * 0.5;
            default: return x + gather(weight({7, x.dim(2)}), indices({x.dim(0), x.dim(1)}, 7), 0);
        }
    }

    testing::Bench bench_;
    DType dtype_;
    Values values_;
    Value other_;
};

/// One computation in an arena of its own, with the same random numbers in every run.
class Runner {
public:
    Runner(const Executable& executable, const Computation& computation)
        : arena_(*executable.provider(), executable.plan().arena_bytes, executable.plan().alignment),
          executor_(executable, arena_) {
        executor_.initialize_state(computation.state);
    }

    Executor& run() {
        if (executor_.has_input(random_key_port))
            executor_.write(random_key_port, Tensor::of<int64_t>({2}, {5, 0}));
        executor_.run();
        return executor_;
    }

    Executor& executor() { return executor_; }

private:
    Arena arena_;
    Executor executor_;
};

/// The slope of the loss along one direction of one weight. Its two sides differ at a kink, such as a ReLU's.
struct Slope {
    std::vector<double> direction;
    std::vector<double> sides;

    double distance_to(double value) const {
        return std::abs(value - std::clamp(value, std::ranges::min(sides), std::ranges::max(sides)));
    }
};

/// One for each weight, by differences in float64.
std::vector<Slope> finite_differences(uint64_t seed) {
    constexpr double step = 1e-7;
    const RandomGraph random(seed, DType::F64);
    const Computation forward{.state = random.weights, .outputs = {{"loss", random.loss}}};
    const Executable executable(lower(forward), open_provider({"reference"}));
    Runner runner(executable, forward);
    const double loss = runner.run().read_output("loss").number();
    std::mt19937_64 generator(seed);
    std::vector<Slope> slopes;
    for (const Value weight : random.weights) {
        const Tensor& middle = made_by<op::Parameter>(weight)->initial;
        Slope& slope = slopes.emplace_back(std::vector<double>(middle.size()));
        for (double& sign : slope.direction) sign = generator() % 2 == 0 ? 1 : -1;
        for (const double side : {1, -1}) {
            std::vector<double> moved = middle.numbers();
            for (size_t i = 0; i < moved.size(); ++i) moved[i] += side * step * slope.direction[i];
            runner.executor().write(label_of(weight), Tensor::of(middle.shape(), moved));
            slope.sides.push_back(side * (runner.run().read_output("loss").number() - loss) / step);
        }
        runner.executor().write(label_of(weight), middle);
    }
    return slopes;
}

void check_gradients(const Executable& executable, const Computation& step, const Values& weights,
                     const std::vector<Slope>& slopes, double bound) {
    Runner runner(executable, step);
    const Executor& executor = runner.run();
    // Where a gradient cancels to zero, it keeps the rounding of terms that are about as large as the loss.
    const double floor = 0.1 * (1 + std::abs(executor.read_output("loss").number()));
    for (size_t i = 0; i < weights.size(); ++i) {
        const std::vector<double> gradient =
            executor.read_state(RandomGraph::velocity_of(weights[i])).numbers();
        double slope = 0;
        double length = 0;
        for (size_t k = 0; k < gradient.size(); ++k) {
            slope += gradient[k] * slopes[i].direction[k];
            length += std::abs(gradient[k]);
        }
        CAPTURE(executable.provider()->name(), i, slope, slopes[i].sides, floor);
        CHECK(slopes[i].distance_to(slope) < bound * (floor + length));
    }
}

/// A few graphs magnify rounding. That shows in the reference itself, when it stores float32 and not float64.
double rounding_of(uint64_t seed, const std::vector<double>& in_float32) {
    RandomGraph random(seed, DType::F64);
    const Computation step = random.training_step();
    const Executable exact(lower(step), open_provider({"reference"}));
    return testing::worst_error(in_float32, testing::run_twice(exact, step));
}

void check_graph(uint64_t seed) {
    CAPTURE(seed);
    RandomGraph random(seed, DType::F32);
    const Computation step = random.training_step();
    const std::shared_ptr<Provider> cpu = open_provider({"cpu", 1});
    const Executable reference(lower(step), open_provider({"reference"}));
    const Executable fused(step, cpu);

    Program draft = draft_program(step, *cpu);
    if (seed % 3 == 0) chunk_large_tensors(draft, 1 << 10);
    const Economy economy{.micro_batches = seed % 3 == 1 ? 2 : 1, .recomputed_bytes = 1 << 30};
    const Executable frugal(finish_program(draft, *cpu, economy).program, cpu);

    const std::vector<double> wanted = testing::run_twice(reference, step);
    const double bound = 1e-5 + 4 * rounding_of(seed, wanted);
    CHECK(testing::worst_error(testing::run_twice(fused, step), wanted) < bound);
    CHECK(testing::worst_error(testing::run_twice(frugal, step), wanted) < bound);
    const Executable for_gpu(step, std::make_shared<testing::ReferenceGpu>());
    if (testing::count_row_maps(for_gpu.program()) > 0)
        CHECK(testing::worst_error(testing::run_twice(for_gpu, step), wanted) < bound);
    const std::vector<Slope> slopes = finite_differences(seed);
    for (const Executable* executable : {&reference, &frugal})
        check_gradients(*executable, step, random.weights, slopes, bound);
}

TEST_CASE("on random graphs, the CPU's step equals the reference's, and their gradients finite differences") {
    for (uint64_t seed = 0; seed < 20; ++seed) CHECK_NOTHROW(check_graph(seed));
}

TEST_CASE("the same on hundreds", "[long]") {
    for (uint64_t seed = 20; seed < 300; ++seed) CHECK_NOTHROW(check_graph(seed));
}

// Hidden, as it takes minutes. `runtime_test [sweep]` runs it.
TEST_CASE("the same on ten thousand", "[.sweep]") {
    for (uint64_t seed = 0; seed < 10'000; ++seed) CHECK_NOTHROW(check_graph(seed));
}

}  // namespace
}  // namespace ortrain
