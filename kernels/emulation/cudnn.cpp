#include <algorithm>
#include <array>
#include <span>

#include "kernels/emulation/dnn_descriptors.h"
#include "kernels/emulation/numbers.h"

// cuDNN's backend API: from a graph through its engines to a plan, and running that.
namespace ortrain::emulation {
namespace {

struct Dnn {
    int device = current_device();
    cudaStream_t stream = nullptr;
};

struct Engine {
    std::vector<cudnnBackendNumericalNote_t> notes;
    int64_t more_workspace = 0;
    bool finalizes = true;

    bool is(cudnnBackendNumericalNote_t note) const { return std::ranges::count(notes, note) > 0; }
};

/// As in the library's lists, the first are not for everyone.
const std::vector<Engine>& engines() {
    constexpr cudnnBackendNumericalNote_t tensor_cores = CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    static const std::vector<Engine> all{{{tensor_cores, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC}},
                                         {{tensor_cores}, int64_t{1} << 40},
                                         {{tensor_cores}, 0, false},
                                         {{tensor_cores}},
                                         {{}}};
    return all;
}

DnnWork work_of(const DnnDescriptor& graph) {
    require(get<Dnn>(graph.one<cudnnHandle_t>(CUDNN_ATTR_OPERATIONGRAPH_HANDLE)).device == current_device(),
            "the handle is another device's");
    const std::vector<DnnDescriptor>& operations = graph.parts.at(CUDNN_ATTR_OPERATIONGRAPH_OPS);
    auto convolution = operations.size() == 1 ? as_convolution(operations[0]) : std::nullopt;
    return convolution ? std::move(*convolution) : as_attention(operations);
}

/// An engine and its configuration are both a graph with the engine's place in the list.
const Engine& engine_of(const DnnDescriptor& descriptor) {
    return engines().at(descriptor.one<uint8_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX));
}

const DnnDescriptor& config_of(const DnnDescriptor& plan) {
    return plan.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
}

DnnWork work_of_config(const DnnDescriptor& config) {
    DnnWork work = work_of(config.part(CUDNN_ATTR_ENGINE_OPERATION_GRAPH));
    work.workspace_bytes += engine_of(config).more_workspace;
    return work;
}

cudnnStatus_t finalize(DnnDescriptor& descriptor) {
    require(!descriptor.is_final, "a descriptor is finalized once");
    descriptor.require_complete();
    if (descriptor.type == CUDNN_BACKEND_TENSOR_DESCRIPTOR) DnnTensor{descriptor};
    if (descriptor.type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) work_of(descriptor);
    if (descriptor.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
        require_no_capture();
        if (!engine_of(config_of(descriptor)).finalizes)
            return static_cast<cudnnStatus_t>(setting("CUDNN_STATUS", CUDNN_STATUS_NOT_SUPPORTED_SHAPE));
    }
    descriptor.is_final = true;
    return CUDNN_STATUS_SUCCESS;
}

/// Fills in descriptors that the caller has made.
int64_t give_engines(const DnnDescriptor& graph, std::span<const uint8_t> places,
                     cudnnBackendDescriptorType_t type, std::span<void* const> room) {
    const size_t count = std::min(places.size(), room.size());
    for (size_t i = 0; i < count; ++i) {
        auto& given = get<DnnDescriptor>(room[i]);
        require(given.type == type && !given.is_final,
                "the room for a result is not a fresh descriptor of its type");
        given = {type, true, {{CUDNN_ATTR_ENGINE_GLOBAL_INDEX, {std::byte{places[i]}}}}};
        given.parts[CUDNN_ATTR_ENGINE_OPERATION_GRAPH] = {graph};
    }
    return static_cast<int64_t>(count);
}

int64_t get_attribute(const DnnDescriptor& descriptor, DnnDescriptor::Name name,
                      cudnnBackendAttributeType_t type, int64_t room, void* elements) {
    require(descriptor.is_final && elements != nullptr && room > 0,
            "only a finalized descriptor can be read");
    const auto asks = [&](cudnnBackendDescriptorType_t owner, DnnDescriptor::Name wanted,
                          cudnnBackendAttributeType_t of) {
        return descriptor.type == owner && name == wanted && type == of;
    };
    const std::span handles(static_cast<void* const*>(elements), room);
    if (asks(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, CUDNN_ATTR_ENGINEHEUR_RESULTS,
             CUDNN_TYPE_BACKEND_DESCRIPTOR)) {
        const DnnDescriptor& graph = descriptor.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
        static constexpr std::array<uint8_t, 5> all{0, 1, 2, 3, 4};
        const bool has_any = work_of(graph).is_supported && setting("CUDNN_ENGINES", 1) != 0;
        return has_any ? give_engines(graph, all, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, handles) : 0;
    }
    if (asks(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, CUDNN_ATTR_ENGINECFG_ENGINE,
             CUDNN_TYPE_BACKEND_DESCRIPTOR)) {
        return give_engines(descriptor.part(CUDNN_ATTR_ENGINE_OPERATION_GRAPH),
                            descriptor.all<uint8_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX),
                            CUDNN_BACKEND_ENGINE_DESCRIPTOR, handles);
    }
    if (asks(CUDNN_BACKEND_ENGINE_DESCRIPTOR, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE)) {
        const auto& notes = engine_of(descriptor).notes;
        std::copy_n(notes.begin(), std::min(room, std::ssize(notes)),
                    static_cast<cudnnBackendNumericalNote_t*>(elements));
        return std::ssize(notes);
    }
    const bool is_plan = asks(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
                              CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64);
    require(is_plan || asks(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE,
                            CUDNN_TYPE_INT64),
            "reading that attribute is not modelled");
    *static_cast<int64_t*>(elements) =
        work_of_config(is_plan ? config_of(descriptor) : descriptor).workspace_bytes;
    return 1;
}

DnnAddresses addresses_in(const DnnDescriptor& pack, const DnnWork& work) {
    const auto ids = pack.all<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    const auto pointers = pack.all<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
    require(ids.size() == pointers.size() && ids.size() == work.inputs.size() + work.outputs.size(),
            "there must be a pointer for each tensor that is not virtual");
    DnnAddresses at;
    for (size_t i = 0; i < ids.size(); ++i) at[ids[i]] = pointers[i];
    for (const auto* tensors : {&work.inputs, &work.outputs}) {
        for (const DnnTensor& tensor : *tensors) {
            require(at.contains(tensor.id) && tensor.range(at[tensor.id]).is_aligned(tensor.alignment),
                    "a tensor has no pointer, or is not aligned as it says");
        }
    }
    return at;
}

/// Results may interleave with each other, as dq, dk and dv do.
void execute(const Dnn& dnn, const DnnDescriptor& plan, const DnnDescriptor& pack) {
    require(plan.is_final && plan.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR && pack.is_final &&
                pack.type == CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
            "it takes a finalized plan and variant pack");
    const Engine& engine = engine_of(config_of(plan));
    require(!engine.is(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC), "only repeatable engines are modelled");
    const DnnWork work = work_of_config(config_of(plan));
    DnnAddresses at = addresses_in(pack, work);
    const Range workspace{pack.one<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE), work.workspace_bytes};
    require(workspace.is_aligned(16), "the workspace is not aligned");

    std::vector<Range> memory{workspace};
    auto numbers = std::make_shared<std::map<int64_t, float>>();  // which are read now, and used later
    for (const DnnTensor& input : work.inputs) {
        if (input.is_by_value) {
            at[input.id] = &((*numbers)[input.id] = static_cast<float>(read_scale(DType::F32, at[input.id])));
        } else {
            require(!memory.emplace_back(input.range(at[input.id])).overlaps(workspace), "operands overlap");
        }
    }
    const size_t read = memory.size();
    for (const DnnTensor& output : work.outputs) {
        const Range written = output.range(at[output.id]);
        require(std::ranges::none_of(std::span(memory).first(read),
                                     [&](const Range& other) { return other.overlaps(written); }),
                "operands overlap");
        memory.push_back(written);
    }
    enqueue(dnn.stream, memory, [=, kept = numbers, rounds = engine.is(CUDNN_NUMERICAL_NOTE_TENSOR_CORE)] {
        soil(workspace);
        work.run(at, rounds);
    });
}

template <class Body>
cudnnStatus_t dnn_call(const char* name, const Body& body) {
    return call(name, CUDNN_STATUS_BAD_PARAM, body);
}

}  // namespace
}  // namespace ortrain::emulation

using namespace ortrain::emulation;

size_t cudnnGetVersion() { return setting("CUDNN_VERSION", CUDNN_VERSION); }
const char* cudnnGetErrorString(cudnnStatus_t) { return "refused by the emulation"; }
void cudnnGetLastErrorString(char* message, size_t size) { std::fill_n(message, size, 0); }

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
    return dnn_call(__func__, [&] {
        require_no_capture();
        create<Dnn>(handle);
    });
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    return dnn_call(__func__, [&] { destroy<Dnn>(handle); });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
    return dnn_call(__func__, [&] { get<Dnn>(handle).stream = stream; });
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* descriptor) {
    return dnn_call(__func__, [&] {
        require(type != CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR,
                "only the real library answers for a described GPU");
        create<DnnDescriptor>(descriptor).type = type;
    });
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
    return dnn_call(__func__, [&] { destroy<DnnDescriptor>(descriptor); });
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* elements) {
    return dnn_call(__func__, [&] { get<DnnDescriptor>(descriptor).set(name, type, count, elements); });
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
    return dnn_call(__func__, [&] { return finalize(get<DnnDescriptor>(descriptor)); });
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room, int64_t* count,
                                       void* elements) {
    return dnn_call(__func__, [&] {
        *count = get_attribute(get<DnnDescriptor>(descriptor), name, type, room, elements);
    });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t pack) {
    return dnn_call(__func__,
                    [&] { execute(get<Dnn>(handle), get<DnnDescriptor>(plan), get<DnnDescriptor>(pack)); });
}
