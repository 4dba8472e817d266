#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)

/// ortrain as a C++20 library. docs/embedding.md is its manual, and c_api.h the same for C.
namespace ortrain::api {

/// "0.1.0"
const char* version() noexcept;

/// The values are the command line's exit codes.
enum class Fault : int32_t {
    OverLimit = 1,    ///< over a memory budget, out of memory, a full disk
    BadInput = 2,     ///< bad usage or bad input
    Unsupported = 3,  ///< an operator or a provider that ortrain does not have
    Internal = 70,    ///< a fault in ortrain itself
    Cancelled = 130,  ///< by the thread's cancellation check
};

/// All that the library throws. A call that is refused as BadInput has changed nothing.
class Error : public std::runtime_error {
public:
    Error(Fault fault, const std::string& message) : std::runtime_error(message), fault_(fault) {}
    ~Error() override;

    Fault fault() const noexcept { return fault_; }

private:
    Fault fault_;
};

enum class Level : int32_t { Note = 0, Warning = 1 };

/// Hears what the library chose and what it doubts, a sentence at a time, on the thread that called it.
using Listener = std::function<void(Level level, const std::string& sentence)>;

/// For the whole process. With none, warnings go to stderr and notes nowhere.
void set_listener(Listener listener);

/// For the calling thread. Its calls then ask between programs that they compile, batches and tokens, and
/// throw at a yes. A run that is cancelled saves nothing: Progress is the way to stop one. Null removes it.
void set_cancellation_check(std::function<bool()> is_cancelled);

/// The command line's flags without their dashes, in its order: {{"loss", "mse"}, {"lr", "0.01"}}.
using Options = std::vector<std::pair<std::string, std::string>>;

/// What a binding for another language needs to know of an option.
struct OptionInfo {
    enum class Value : int32_t { Switch = 0, Integer = 1, Number = 2, Path = 3, Text = 4 };

    std::string name;
    Value value = Value::Text;
    bool repeats = false;
    std::string placeholder;  ///< the form of its value, such as "A,B", "HxW" or "NAME=N"
    std::string help;
};

/// Those of "Trainer", or of the member of Model that has the name.
std::vector<OptionInfo> options_of(std::string_view call);

/// The values are ONNX's.
enum class Type : int32_t {
    Float32 = 1,
    UInt8 = 2,
    Int8 = 3,
    UInt16 = 4,
    Int16 = 5,
    Int32 = 6,
    Int64 = 7,
    Bool = 9,
    Float16 = 10,
    Float64 = 11,
    UInt32 = 12,
    UInt64 = 13,
    BFloat16 = 16,
};

template <class T>
    requires std::integral<T> || std::same_as<T, float> || std::same_as<T, double>
constexpr Type type_of() {
    if (std::same_as<T, bool>) return Type::Bool;
    if (std::floating_point<T>) return sizeof(T) == 4 ? Type::Float32 : Type::Float64;
    if (sizeof(T) == 1) return std::signed_integral<T> ? Type::Int8 : Type::UInt8;
    if (sizeof(T) == 2) return std::signed_integral<T> ? Type::Int16 : Type::UInt16;
    if (sizeof(T) == 4) return std::signed_integral<T> ? Type::Int32 : Type::UInt32;
    return std::signed_integral<T> ? Type::Int64 : Type::UInt64;
}

/// A view of the caller's elements, dense and row-major. They are read only during the call that takes it.
struct Array {
    Array(std::string name, std::vector<int64_t> shape, Type type, std::span<const std::byte> bytes)
        : name(std::move(name)), shape(std::move(shape)), type(type), bytes(bytes) {}

    template <std::ranges::contiguous_range Elements>
    Array(std::string name, std::vector<int64_t> shape, const Elements& elements)
        : Array(std::move(name), std::move(shape), type_of<std::ranges::range_value_t<Elements>>(),
                std::as_bytes(std::span(elements))) {}

    std::string name;
    std::vector<int64_t> shape;
    Type type;
    std::span<const std::byte> bytes;
};

/// An array for each of the model's inputs, and "labels", in exactly their types. Axis 0 has the examples.
using Batch = std::vector<Array>;

/// Hears each step and each validation of a run, as the line that `--metrics` would get. To return false
/// interrupts the run, which then saves a checkpoint.
using Progress = std::function<bool(const std::string& event)>;

/// An ONNX model, its folder, or a training graph. It never changes. Copies share it, and so may threads.
class Model {
public:
    /// Both copy what they need. A model from bytes can have no external data.
    static Model load(const std::filesystem::path& path);
    static Model from_bytes(std::span<const std::byte> bytes);

    /// Writes what `ortrain build-grad -o PATH` does.
    void build_grad(const std::filesystem::path& path, const Options& options = {}) const;

    // Each of these does what the command of its name does, and returns what that prints with --json.
    std::string inspect(const Options& options = {}) const;
    std::string plan(const Options& options = {}) const;
    std::string run(const Options& options, const Progress& progress = nullptr) const;
    std::string evaluate(const Options& options) const;

    /// Returns CSV, unless the option "output" names a file.
    std::string predict(const Options& options) const;

    /// Returns the answer to the option "prompt". `on_text` hears each piece of it as it comes.
    std::string generate(const Options& options,
                         const std::function<void(std::string_view)>& on_text = nullptr) const;

private:
    friend class Trainer;
    struct Contents;

    explicit Model(std::shared_ptr<const Contents> contents) : contents_(std::move(contents)) {}
    const Contents& contents() const;

    std::shared_ptr<const Contents> contents_;
};

/// A weight that is trained.
struct Parameter {
    std::string name;
    std::vector<int64_t> shape;
    size_t offset = 0;  ///< in the flat buffer, in elements
    size_t size = 0;
};

enum class Role : int32_t { Trained = 0, Frozen = 1, Statistic = 2 };

/// Any tensor that read_parameters() knows by name.
struct Weight {
    std::string name;
    std::vector<int64_t> shape;
    size_t size = 0;
    Role role = Role::Trained;
};

/// What a model says of a batch, dense and row-major. Where the loss has classes these are probabilities.
struct Answer {
    std::string name;
    std::vector<int64_t> shape;
    std::vector<float> elements;
};

struct Scores {
    double loss = 0;
    std::optional<double> accuracy;    ///< from 0 to 1, of the first head that classifies
    std::optional<double> macro_f1;    ///< of that head, over the classes that occur or are predicted
    std::optional<double> perplexity;  ///< of a causal language model
};

/// A model's weights and optimizer on a provider, which it shares with every trainer that asks for the same.
///
/// It compiles a step for each shape of batch, when it first meets that. One thread may use it at a time.
class Trainer {
public:
    explicit Trainer(const Model& model, const Options& options = {});
    Trainer(Trainer&& other) noexcept;
    Trainer& operator=(Trainer&& other) noexcept;
    ~Trainer();

    /// A whole step: loss, gradients and update. Returns the loss from before the update.
    double train(const Batch& batch);

    /// Adds the gradients of `scale` times the batch's loss to those that are waiting. Returns that loss
    /// unscaled.
    double accumulate(const Batch& batch, double scale = 1);

    /// Updates the weights by the gradients that are waiting, and forgets them.
    void step();

    /// Forgets them without an update.
    void zero_gradients();

    /// In inference mode. It changes nothing.
    Scores evaluate(const Batch& batch);

    /// The same with every score that the task gives, as --keep-best names them.
    std::map<std::string, double> scores(const Batch& batch);

    /// In inference mode, on a batch that needs no labels.
    std::vector<Answer> predict(const Batch& batch);

    double learning_rate() const;
    void set_learning_rate(double rate);

    /// The updates so far. One that float16 gradients overflow is skipped, and does not count.
    int64_t steps() const;

    /// In the order of the flat buffer.
    const std::vector<Parameter>& parameters() const;

    /// The elements of all of them.
    size_t flat_size() const;

    /// Those, the frozen weights and the running statistics, in the model's order.
    const std::vector<Weight>& weights() const;

    // Each of these four copies the named tensor or, with no name, the flat buffer. Sizes must be exact. The
    // first two also know frozen weights and running statistics by name.
    void read_parameters(std::span<float> to, std::string_view name = {}) const;
    void write_parameters(std::span<const float> from, std::string_view name = {});
    void read_gradients(std::span<float> to, std::string_view name = {}) const;
    void write_gradients(std::span<const float> from, std::string_view name = {});

    /// The weights, the optimizer's state and the count of steps.
    void save_checkpoint(const std::filesystem::path& path) const;
    void load_checkpoint(const std::filesystem::path& path);

    /// Writes the model's own graph with the weights as they stand, as `ortrain run -o PATH` does.
    void export_model(const std::filesystem::path& path) const;

private:
    struct Contents;

    Contents& contents() const;

    std::unique_ptr<Contents> contents_;
};

}  // namespace ortrain::api

#pragma GCC visibility pop
