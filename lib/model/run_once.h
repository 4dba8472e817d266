#pragma once

#include "base/log.h"
#include "formats/npz.h"
#include "onnx/model.h"
#include "runtime/providers.h"

namespace ortrain {

/// The outputs of any graph, exactly as written. An array for an initializer takes its place, which is how
/// a caller overrides a training graph's parameters.
Arrays run_once(const Model& model, const Arrays& arrays, const ProviderOptions& provider, const Log& log);

/// The same, but its errors name no file.
Arrays run_graph(OnnxGraph source, const Arrays& arrays, const ProviderOptions& provider, const Log& log);

}  // namespace ortrain
