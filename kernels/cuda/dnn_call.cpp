#include "kernels/cuda/dnn_call.h"

#include <algorithm>
#include <utility>

#include "kernels/cuda/cards.h"

namespace ortrain::cuda {
namespace {

/// The library on one GPU, or on the description of one.
class Dnn {
public:
    explicit Dnn(const Device& device) {
        if (device.is_dry()) {
            load_driver_or_stub();
            const std::string json = properties_json(card_named(device.options().card));
            card_.emplace(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR)
                .set(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, std::vector(json.begin(), json.end()))
                .finalize();
        } else {
            CHECKED(cudnnCreate, handle_.slot());
            CHECKED(cudnnSetStream, handle_, device.stream());
        }
    }

    cudnnHandle_t handle() const { return handle_; }

    /// Layers of the same shapes share a plan, which may take a second to compile.
    std::optional<DnnCall::Plan> plan_for(const DnnGraph& operations, int64_t room,
                                          bool allows_tensor_cores) {
        Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
        graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations.operations());
        if (!card_) graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, handle());
        const auto key = std::pair(graph.signature(), room);
        if (!plans_.contains(key))
            plans_[key] = graph.try_finalizing() ? search(graph, room, allows_tensor_cores) : std::nullopt;
        return plans_[key];
    }

private:
    std::optional<DnnCall::Plan> search(const Descriptor& graph, int64_t room,
                                        bool allows_tensor_cores) const {
        for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
            for (const Descriptor& config : configs_for(graph, mode)) {
                if (auto plan = try_config(config, room, allows_tensor_cores)) return plan;
            }
        }
        return std::nullopt;
    }

    /// The likely fastest first.
    std::vector<Descriptor> configs_for(const Descriptor& graph, cudnnBackendHeurMode_t mode) const {
        constexpr int64_t most_configs = 128;
        Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
        heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph).set(CUDNN_ATTR_ENGINEHEUR_MODE, mode);
        if (card_) heuristic.set(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, *card_);
        if (!heuristic.try_finalizing()) return {};
        return heuristic.get_parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                                   most_configs);
    }

    std::optional<DnnCall::Plan> try_config(const Descriptor& config, int64_t room,
                                            bool allows_tensor_cores) const {
        const auto notes = config.get_parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1)
                               .at(0)
                               .get<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, 32);
        const auto is = [&](cudnnBackendNumericalNote_t note) { return std::ranges::count(notes, note) > 0; };
        const bool uses_tensor_cores = is(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
        if (std::ranges::any_of(unwanted_notes, is) || (uses_tensor_cores && !allows_tensor_cores))
            return std::nullopt;

        if (config.get<int64_t>(CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE, 1).at(0) > room) return std::nullopt;
        if (card_) return DnnCall::Plan{config, uses_tensor_cores};

        // This compiles the kernels and loads them, which may still fail.
        Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
        plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config)
            .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, handle());
        if (!plan.try_finalizing() ||
            plan.get<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, 1).at(0) > room)
            return std::nullopt;
        return DnnCall::Plan{plan, uses_tensor_cores};
    }

    static constexpr std::array unwanted_notes{CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC,
                                               CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
                                               CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION,
                                               CUDNN_NUMERICAL_NOTE_FFT, CUDNN_NUMERICAL_NOTE_WINOGRAD};

    Owned<cudnnHandle_t, cudnnDestroy> handle_;
    std::optional<Descriptor> card_;
    std::map<std::pair<std::string, int64_t>, std::optional<DnnCall::Plan>> plans_;
};

}  // namespace

size_t dnn_version(Device& device) {
    device.shared<Dnn>();  // which loads what the library needs
    return cudnnGetVersion();
}

bool DnnCall::has_engine() {
    if (!build_) return plan_.has_value();
    Dnn& library = device_.shared<Dnn>();
    DnnGraph graph;
    build_(graph);
    bindings_ = graph.bindings();
    // On float32, tensor cores mean TF32.
    const bool is_float32 = std::get<View>(bindings_.front().source).dtype == DType::F32;
    plan_ = library.plan_for(graph, workspace_.size(), !is_float32 || device_.options().tf32);
    build_ = nullptr;
    return plan_.has_value();
}

void DnnCall::run(const Addresses& at) {
    if (!has_engine()) throw failure("cudnnBackendFinalize", "no engine takes these operands' layouts");
    if (!device_.announce({.path = "cuDNN", .uses_tensor_cores = plan_->uses_tensor_cores})) return;
    std::vector<int64_t> ids;
    std::vector<void*> addresses;
    for (auto& [id, source] : bindings_) {
        const View* view = std::get_if<View>(&source);
        ids.push_back(id);
        addresses.push_back(view ? static_cast<void*>(at.of(*view)) : &std::get<float>(source));
    }
    Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
        .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, addresses)
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, static_cast<void*>(at.of(workspace_)))
        .finalize();
    CHECKED(cudnnBackendExecute, device_.shared<Dnn>().handle(), plan_->descriptor.raw(), pack.raw());
}

}  // namespace ortrain::cuda
