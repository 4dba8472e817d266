#pragma once

#include "model/folder.h"
#include "ortrain/ortrain.h"

struct ortrain::api::Model::Contents : ModelSource {
    bool has_file = true;
};
