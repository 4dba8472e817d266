#include "train/runner.h"

#include <cmath>

#include "base/clock.h"
#include "train/culprit.h"

namespace ortrain {

Runner::Runner(const Job& job, World* world) : job_(job), session_(job.steps(), job.options().seed, world) {
    if (!job.training()) return;
    dealer_.emplace(job.training()->examples, job.training()->division, job.options().seed);
    feeder_.emplace(job.training()->examples, *job.steps().provider(), job.options().seed);
}

/// Only the labels know how many terms a batch has, so its parts are counted before any is trained on.
std::vector<double> Runner::count_totals(const Deal& deal) {
    std::vector<double> totals(job_.task().targets.size());
    for (const Part& part : deal.parts) {
        const Step& step = job_.training()->step_for(Work::Count, part);
        Executor& executor = session_.executor(step);
        feeder_->feed(part, step, executor);
        session_.run(step);
        for (size_t head = 0; head < totals.size(); ++head)
            totals[head] += executor.read_output(head_port(head, "total")).number();
    }
    if (World* world = session_.world()) world->sum(totals);
    // A model's own sum is divided by nothing, however many parts there are.
    if (!deal.parts.empty() && job_.main_step().heads.front().is_total) totals.front() = 1;
    return totals;
}

Runner::Trained Runner::train(int64_t step, const Rates& rates, Profile* profile) {
    const Job::Pass& pass = *job_.training();
    const Deal deal = dealer_->at(step - 1);
    const std::vector<double> totals = pass.division.parts() > 1 ? count_totals(deal) : std::vector<double>();
    Controls controls{step, rates, totals, 0, profile};
    for (const Part& part : deal.parts) controls.share += static_cast<double>(part.examples) / deal.examples;

    Trained result{{}, deal.examples};
    const auto run = [&](const Step& work) {
        const double earlier = result.loss;
        static_cast<Outcome&>(result) = session_.run(work, controls);
        result.loss += earlier;
    };
    for (size_t i = 0; i < deal.parts.size(); ++i) {
        const Step& work = pass.step_for(pass.work, deal.parts[i]);
        const Stopwatch feeding;
        feeder_->feed(deal.parts[i], work, session_.executor(work));
        if (gathers_ahead(pass.examples, *job_.steps().provider())) {
            const std::vector<Part> next =
                i + 1 < deal.parts.size() ? std::vector{deal.parts[i + 1]} : dealer_->at(step).parts;
            if (!next.empty()) feeder_->expect(next.front(), pass.step_for(pass.work, next.front()));
        }
        result.data_seconds += feeding.seconds();
        run(work);
        if (std::isfinite(result.loss) || session_.world()) continue;
        result.culprit = find_culprit(session_, work, controls, [&](const Step& probe, Executor& executor) {
            feeder_->feed(deal.parts[i], probe, executor);
        });
        return result;
    }
    if (deal.parts.empty() || pass.work == Work::Accumulate) run(pass.step_for(Work::Update));
    if (World* world = session_.world()) world->sum({&result.loss, 1});
    return result;
}

void Runner::infer(const Visit& visit) {
    const Job::Pass& pass = *job_.inference();
    const DataParallel& parallel = job_.options().parallel;
    Dealer dealer(pass.examples, pass.division, std::nullopt);
    Feeder feeder(pass.examples, *job_.steps().provider(), 0);
    const int64_t batches = pass.examples.batches_per_epoch();
    for (int64_t batch = parallel.rank; batch < batches; batch += parallel.ranks) {
        const Part part = dealer.at(batch).parts.front();
        const Step& step = pass.step_for(pass.work, part);
        Executor& executor = session_.executor(step);
        feeder.feed(part, step, executor);
        if (batch + parallel.ranks < batches) {
            const Part next = dealer.at(batch + parallel.ranks).parts.front();
            feeder.expect(next, pass.step_for(pass.work, next));
        }
        session_.run(step);
        visit(part, step, executor);
    }
}

/// A batch of nothing but the filler tells what each copy of it added.
void Runner::take_out_fillers(Scores& scores) {
    const Job::Pass& pass = *job_.inference();
    Part part = Dealer(pass.examples, pass.division, std::nullopt).shapes().front().parts.front();
    part.rows.assign(part.examples, pass.examples.rows.back());
    const Step& step = pass.step_for(pass.work, part);
    Executor& executor = session_.executor(step);
    Feeder(pass.examples, *job_.steps().provider(), 0).feed(part, step, executor);
    session_.run(step);
    scores.add(step, executor, -static_cast<double>(pass.fillers) / part.examples);
}

Evaluation Runner::evaluate() {
    Scores scores(*job_.inference()->steps.begin()->second, job_.task().settings);
    infer([&](const Part&, const Step& step, const Executor& executor) { scores.add(step, executor); });
    if (job_.inference()->fillers > 0 && job_.options().parallel.rank == 0) take_out_fillers(scores);
    if (World* world = session_.world()) scores.join(*world);
    return scores.evaluation();
}

}  // namespace ortrain
