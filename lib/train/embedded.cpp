#include "train/embedded.h"

#include "data/elements.h"
#include "ops/sources.h"
#include "train/checkpoint.h"
#include "train/checkpoint_folder.h"
#include "train/footprint.h"
#include "train/init_from.h"
#include "train/provenance.h"

namespace ortrain {
namespace {

/// The state is laid out for some batch before any is given. A small one keeps the first arena small.
BatchSpec typical_batch(const Task& task, Sizes sizes) {
    constexpr int64_t least_with_statistics = 2;
    check_sizes(task, sizes);
    check_sizes(task, task.settings.default_sizes);
    sizes.batch_size = choose_batch_size(task, sizes, least_with_statistics).examples;
    return Examples::synthetic(task, sizes, {}).spec_for(*sizes.batch_size);
}

/// A part takes what its loss is divided by as an input, which is how it comes to be scaled.
BatchSpec as_part(BatchSpec spec) {
    spec.first_example = 0;
    return spec;
}

void check_fits(const std::string& name, const Tensor& given, DType stored) {
    if (const std::optional<int64_t> bad = first_outside(given, value_range(stored))) {
        throw bad_input("element {} for '{}' is {}; give numbers that are finite in {}", *bad, name,
                        given.number(*bad), stored);
    }
}

Tensor scaled(const Tensor& tensor, double factor) {
    if (factor == 1) return tensor;
    const Tensor source = tensor.cast(DType::F32);
    Tensor result(DType::F32, tensor.shape());
    std::ranges::transform(source.elements<float>(), result.elements<float>().begin(),
                           [&](float element) { return static_cast<float>(element * factor); });
    return result;
}

}  // namespace

EmbeddedTraining::EmbeddedTraining(Task task, JobOptions options, Log log)
    : options_(std::move(options)),
      log_(std::move(log)),
      typical_(typical_batch(task, options_.sizes)),
      engine_(start(std::move(task), std::nullopt)),
      batches_(engine_.steps->task(), engine_.steps->all().front().data) {}

EmbeddedTraining::Engine EmbeddedTraining::start(Task task, const std::optional<BatchSpec>& part) const {
    const bool accumulates = part.has_value();
    const StepOptions options{options_.optimizer, {}, accumulates, options_.alignment};
    auto steps = std::make_unique<Steps>(std::move(task), options, open_provider(options_.provider));
    steps->settle(typical_, true, log_);
    steps->add(accumulates ? Work::Update : Work::Train, accumulates ? BatchSpec() : typical_);
    if (part) steps->add(Work::Accumulate, *part);
    steps->add(Work::Evaluate, typical_);
    steps->compile();
    for (const Step& step : steps->all()) hold_to_budget(*steps, step);
    auto session = std::make_unique<Session>(*steps, options_.seed);
    return {std::move(steps), std::move(session)};
}

/// Whole steps use each gradient as it comes, so only those who ask for gradients pay for keeping them.
/// Where the batch of `part` cannot be compiled or does not fit, the engine stays as it was.
void EmbeddedTraining::make_room_for_gradients(const BatchSpec& part) {
    if (engine_.steps->recipe().accumulates) return;
    Engine engine = start(engine_.steps->task(), part);
    Session& old = *engine_.session;
    for (const StateEntry& entry : state_entries(*engine_.steps)) {
        if (!entry.is_weight() || old.changed_names().contains(entry.label))
            engine.session->set_state(entry.label, old.state(entry.label));
    }
    engine.session->progress() = old.progress();
    std::swap(engine_, engine);
}

void EmbeddedTraining::hold_to_budget(Steps& steps, const Step& step) const {
    if (!options_.max_memory) return;
    const Excess excess =
        excess_in_place_of(step, footprint_of(steps, options_.provider.threads), *options_.max_memory);
    if (excess(*step.executable) > 0) steps.economise(step, excess);
    if (const int64_t over = excess(*step.executable); over > 0) {
        throw over_limit(
            "a batch of {} needs at least {}, but max-memory is {}; allow that much, or make it smaller",
            step.batch_size, format_bytes(*options_.max_memory + over), format_bytes(*options_.max_memory));
    }
}

const Step& EmbeddedTraining::step_for(Work work, const BatchSpec& spec) {
    Steps& steps = *engine_.steps;
    const Step& step = steps.add(work, spec);
    if (step.executable) return step;
    try {
        steps.compile();
        hold_to_budget(steps, step);
    } catch (...) {
        steps.remove_last();
        throw;
    }
    for (const std::string& warning : steps.provider()->take_warnings()) log_.warn(warning);
    return step;
}

Executor& EmbeddedTraining::feed(const Step& step, const Arrays& batch) {
    Executor& executor = engine_.session->executor(step);
    for (const Value input : step.data)
        executor.write(label_of(input), batch.at(label_of(input)).reshaped(to_extents(input.shape())));
    return executor;
}

double EmbeddedTraining::train(const Arrays& batch, double learning_rate) {
    if (gradients_wait_)
        throw bad_input("gradients are waiting; apply them with step, or drop them with zero_gradients");
    const Step& step = step_for(Work::Train, batches_.check(batch, log_));
    feed(step, batch);
    return engine_.session->run(step, {++batches_seen_, {learning_rate}}).loss;
}

double EmbeddedTraining::accumulate(const Arrays& batch, double scale) {
    if (std::isnan(scale) || scale < 1e-20 || scale > 1e20)  // it must leave room in a float32
        throw bad_input("the scale is {}; make it a number from 1e-20 to 1e20", scale);
    const BatchSpec spec = as_part(batches_.check(batch, log_));
    make_room_for_gradients(spec);
    const Step& step = step_for(Work::Accumulate, spec);
    const Step& counting = step_for(Work::Count, spec);

    const Executor& counted = feed(counting, batch);
    engine_.session->run(counting);
    std::vector<double> totals;
    for (size_t head = 0; head < step.heads.size(); ++head)
        totals.push_back(counted.read_output(head_port(head, "total")).number() / scale);

    feed(step, batch);
    const double loss = engine_.session->run(step, {.step = ++batches_seen_, .totals = totals}).loss;
    gradients_wait_ = true;
    return loss / scale;
}

void EmbeddedTraining::update(double learning_rate) {
    if (!gradients_wait_) throw bad_input("there are no gradients to apply; accumulate or write some first");
    engine_.session->run(step_for(Work::Update), {.rates = {learning_rate}});
    gradients_wait_ = false;
}

void EmbeddedTraining::zero_gradients() {
    if (!gradients_wait_) return;
    for (const Weight* each : trained_weights())
        engine_.session->set_state(accumulator_name(each->name), Tensor(DType::F32, each->value.shape()));
    gradients_wait_ = false;
}

Evaluation EmbeddedTraining::evaluate(const Arrays& batch) {
    const Step& step = step_for(Work::Evaluate, batches_.check(batch, log_));
    const Executor& executor = feed(step, batch);
    engine_.session->run(step);
    Scores scores(step, engine_.steps->task().settings);
    scores.add(step, executor);
    return scores.evaluation();
}

std::vector<const Weight*> EmbeddedTraining::trained_weights() const {
    std::set<std::string> names;
    for (const auto& [parameter, decays, is_head] : engine_.steps->recipe().trained)
        names.insert(label_of(parameter));
    std::vector<const Weight*> weights;
    for (const Weight& each : engine_.steps->task().model.weights()) {
        if (names.contains(each.name)) weights.push_back(&each);
    }
    return weights;
}

Extents EmbeddedTraining::shape_of(const std::string& weight) const {
    Names names;
    for (const Value value : engine_.steps->state()) {
        if (!made_by<op::Parameter>(value) || !is_float(value.dtype())) continue;
        if (label_of(value) == weight) return to_extents(value.shape());
        names.push_back(label_of(value));
    }
    throw bad_input("there is no weight '{}'; {}", weight, suggestion(weight, names));
}

bool EmbeddedTraining::is_trained(const std::string& name) const {
    const auto has_name = [&](const StepRecipe::Trained& each) { return label_of(each.parameter) == name; };
    return std::ranges::any_of(engine_.steps->recipe().trained, has_name);
}

void EmbeddedTraining::check_is_trained(const std::string& name) const {
    if (!is_trained(name))
        throw bad_input("'{}' has no gradient, since it is not trained; name one of the parameters", name);
}

/// What the accumulators carry beyond the gradients.
double EmbeddedTraining::loss_scale() const {
    return engine_.steps->recipe().loss_scale ? engine_.session->progress().scale.value : 1;
}

Tensor EmbeddedTraining::gradient(const std::string& name) const {
    check_is_trained(name);
    if (!gradients_wait_) return {DType::F32, shape_of(name)};
    return scaled(engine_.session->state(accumulator_name(name)), 1 / loss_scale());
}

void EmbeddedTraining::set_weights(const Arrays& weights) {
    for (const auto& [name, tensor] : weights) {
        check_fits(name, tensor, engine_.steps->task().model.graph().initializers.at(name).dtype());
    }
    for (const auto& [name, tensor] : weights) engine_.session->set_state(name, tensor);
}

void EmbeddedTraining::set_gradients(const Arrays& gradients) {
    for (const auto& [name, tensor] : gradients) {
        check_is_trained(name);
        check_fits(name, tensor, DType::F32);
    }
    make_room_for_gradients(as_part(typical_));
    for (const auto& [name, tensor] : gradients)
        engine_.session->set_state(accumulator_name(name), scaled(tensor, loss_scale()));
    gradients_wait_ = true;
}

void EmbeddedTraining::initialize_from(const std::filesystem::path& path) {
    ortrain::initialize_from(path, *engine_.session, log_);
}

void EmbeddedTraining::save_checkpoint(const std::filesystem::path& path) const {
    finite_weights(*engine_.session, updates());
    write_checkpoint(path, *engine_.session, {.step = batches_seen_});
}

void EmbeddedTraining::load_checkpoint(const std::filesystem::path& path) {
    const Checkpoint checkpoint = Checkpoint::open(is_directory(path) ? checkpoint_in(path) : path);
    const std::vector<StateEntry> entries = state_entries(*engine_.steps);
    for (const auto& [key, tensor] : checkpoint.tensors) {
        if (std::ranges::binary_search(entries, key, {}, &StateEntry::key)) continue;
        throw bad_input("{} has '{}', so it is of another model or optimizer; take what fits with init-from",
                        path.string(), key);
    }
    checkpoint.restore(*engine_.session);
    zero_gradients();
    batches_seen_ = checkpoint.manifest.step;
}

void EmbeddedTraining::save_model(const std::filesystem::path& path) const {
    const Task& task = engine_.steps->task();
    const auto with_loss =
        std::ranges::find_if(engine_.steps->all(), [](const Step& step) { return !step.heads.empty(); });
    const std::vector<Head>& heads = with_loss->heads;
    task.model.save_trained(path, finite_weights(*engine_.session, updates()),
                            provenance_of(task, stored_preprocessing(task), heads));
}

}  // namespace ortrain
