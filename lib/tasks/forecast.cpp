#include "base/csv.h"
#include "data/encoders/series_windows.h"
#include "data/flat_records.h"
#include "model/shapes.h"
#include "ops/ops.h"
#include "tasks/illustration.h"
#include "tasks/registry.h"

/// --task forecast: the next rows of a series, from a window of those before them.
namespace ortrain {
namespace {

struct Options : SeriesRequest {
    void declare(OptionSet& options) {
        // clang-format off
        options.add("Forecasts", {
            single("--date-column", "NAME", "The column that orders the rows. Default: the one that holds dates", date_column, any_text),
            single("--series-column", "NAME", "The column that tells several series apart. Default: unique_id, or a name like it",
                   series_column, any_text),
            single("--window", "ROWS", "The rows that the model looks back over, where its input does not say", window, positive_integer),
        });
        // clang-format on
    }
};

Extents output_for(const Module& module, const FieldSpec& input) {
    const Dim declared = module.inputs().front().type->shape.front();
    const int64_t examples = declared.is_constant() ? declared.constant() : 2;
    Graph graph;
    const Value output = module.call(graph, {batched({&input, 1}, examples), true}).outputs.front().value;
    if (output.rank() > 0 && output.dim(0) == examples)
        return to_extents({output.shape().begin() + 1, output.shape().end()});
    throw bad_input("'{}' is {} for a batch of {}; choose a --target with the examples on axis 0",
                    module.outputs.front(), output.type(), examples);
}

/// The model works in standardised numbers, as it reads them. Its scores and predictions are in the table's.
struct Scale {
    Value mean;
    Value deviation;

    static Scale of(Batch& batch, const Type& type) {
        const InputShapes& shapes = batch.options().call.shapes;
        if (!shapes.contains(label_scale_field))
            return {scalar(batch.graph(), type.dtype, 0), scalar(batch.graph(), type.dtype, 1)};
        const Value both =
            cast(batch.field(label_scale_field, {DType::F32, shapes.at(label_scale_field)}), type.dtype);
        return {reshape(slice(both, 1, 0, 1), type.shape), reshape(slice(both, 1, 1, 1), type.shape)};
    }
};

double mean_absolute_error(const Answered& example) {
    const Tensor actual = example.labels();
    double total = 0;
    for (int64_t at = 0; at < actual.size(); ++at)
        total += std::abs(example.answer.number(at) - actual.number(at));
    return total / actual.size();
}

Illustration draw(const Answered& example) {
    constexpr int64_t most_columns = 3;
    const auto& [layout, columns, windows] = *example.data.originals<ForecastHistory>();
    const Tensor past(DType::F32, windows->shape());
    windows->write(example.row, {}, DType::F32, past.bytes().data());
    const Tensor actual = example.labels();
    Illustration drawn{fmt::format("off by {:.4g} on average", mean_absolute_error(example))};
    for (int64_t column = 0; column < std::min(layout.columns, most_columns); ++column) {
        ForecastPlot& plot = drawn.plots.emplace_back(columns[column]);
        for (int64_t at = column; at < past.size(); at += layout.columns)
            plot.past.push_back(past.number(at));
        for (int64_t row = 0; row < layout.rows; ++row) {
            plot.actual.push_back(actual.number(layout.index(row, column)));
            plot.forecast.push_back(example.answer.number(layout.index(row, column)));
        }
    }
    return drawn;
}

constexpr Illustrator forecast_illustrator{
    [](const Dataset& data, std::span<const Field>) { return data.originals<ForecastHistory>() != nullptr; },
    mean_absolute_error, draw};

class Forecast final : public Task {
public:
    explicit Forecast(ModelSetup setup) : Task(std::move(setup)) {
        const ClassOptions& classes = settings.classes;
        if (loss().labels != LabelKind::Numbers || !settings.loss_output.empty() || targets.size() > 1 ||
            !settings.loss_weights.empty() || !classes.weights.empty() || classes.smoothing) {
            throw bad_input(
                "--task forecast takes --loss mse, l1 or huber of one output; leave out the other flags of "
                "the loss");
        }
        settings.task = "forecast";
    }

    void add_needs(DataNeeds& needs) const override {
        SeriesRequest request = options_in<Options>(settings);
        request.output_for = std::bind_front(output_for, module());
        needs.labels = DataNeeds::Labels::Numbers;
        needs.encode = [request](const Records& records, Reading& reading) {
            encode_series(FlatRecords(records), request, reading);
        };
    }

    std::vector<FieldSpec> input_fields(std::vector<FieldSpec> inputs,
                                        const std::set<std::string>& offered) const override {
        if (offered.contains(label_scale_field))
            inputs.push_back({label_scale_field, DType::F32, {2, FieldSpec::any}});
        return inputs;
    }

    Objective objective(Batch& batch) const override {
        Head head{.target = targets.front(), .output = batch.call(module()).front()};
        if (!is_float(head.output.dtype()))
            throw bad_input("'{}' is {}, which has no gradient; name a float value with --target",
                            head.target, head.output.type());
        head.use(loss());
        const Value output = at_least_float32(head.output);
        const auto [mean, deviation] = Scale::of(batch, output.type());
        head.prediction = output * deviation + mean;
        if (!batch.options().has_loss) return {{}, {head}};
        head.labels = batch.field(std::string(labels_name), output.type());
        head.terms = loss().terms({output, (head.labels - mean) / deviation});
        head.description = fmt::format("{} of '{}' against the rows that follow{}", loss().name, head.target,
                                       batch.offers(label_scale_field) ? ", standardised" : "");
        return {{head}, {head}};
    }

    std::string_view name() const override { return "forecast"; }
    const Illustrator* illustrator() const override { return &forecast_illustrator; }

    Settings record() const override {
        Settings kept{.task = settings.task, .losses = settings.losses};
        if (!settings.new_head) kept.targets = settings.targets;
        return kept;
    }

    std::string table_of(const Predictions& predictions) const override {
        const auto* origins = predictions.data.originals<ForecastOrigins>();
        if (!origins) return Task::table_of(predictions);
        const SeriesState state = *Preprocessing::parse(predictions.preprocessing).series;
        const WindowLayout& layout = origins->layout;
        const Tensor& all = predictions.arrays.at(targets.front());
        std::string table;
        const auto add = [&](const Names& row) {
            table += format_csv_row({row.begin() + (state.series_column.empty() ? 1 : 0), row.end()});
        };
        Names header{spreadsheet_text(state.series_column), "after", "step"};
        for (const Feature& label : state.labels) header.push_back(spreadsheet_text(label.column));
        add(header);
        for (int64_t example = 0; example < predictions.data.examples(); ++example) {
            for (int64_t step = 0; step < layout.rows; ++step) {
                Names row{spreadsheet_text(origins->series[example]),
                          spreadsheet_text(origins->ends[example]), std::to_string(step + 1)};
                for (int64_t label = 0; label < layout.columns; ++label) {
                    const double value =
                        all.number(example * layout.rows * layout.columns + layout.index(step, label));
                    row.push_back(fmt::format("{}", static_cast<float>(value)));
                }
                add(row);
            }
        }
        return table;
    }

private:
    const Loss& loss() const { return settings.losses.empty() ? mse_loss : *settings.losses.front(); }
};

}  // namespace

extern const TaskKind forecast_task{
    "forecast", nullptr,
    [](ModelSetup setup) -> TaskPtr { return std::make_shared<Forecast>(std::move(setup)); },
    declare_new<Options>};

}  // namespace ortrain
