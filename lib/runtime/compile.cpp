#include "runtime/compile.h"

#include "memory/recompute.h"
#include "program/addends.h"
#include "program/chunk.h"
#include "program/elide_copies.h"
#include "program/fuse.h"
#include "program/fuse_rows.h"
#include "program/lower.h"
#include "program/multi_tensor.h"
#include "program/narrow.h"
#include "program/overlap.h"
#include "program/round_factors.h"
#include "program/scatter_in_place.h"

namespace ortrain {

Program draft_program(const Computation& computation, const Provider& provider, DType activations) {
    Program program = lower(computation);
    fold_addends(program);
    inline_maps(program);
    if (provider.is_gpu()) elide_copies(program);
    narrow(program, activations);
    if (provider.is_gpu()) {
        round_factors(program, activations);
    } else {
        recompute_cheaply(program);
    }
    return program;
}

FinishedProgram finish_program(Program draft, const Provider& provider, const Economy& economy) {
    chunk_batch(draft, economy.micro_batches);
    const int recomputed =
        economy.recomputed_bytes > 0 ? recompute_to_save(draft, economy.recomputed_bytes) : 0;
    chunk_large_tensors(draft, provider.piece_bytes());
    group_maps(draft);
    scatter_in_place(draft);
    if (provider.is_gpu()) fuse_rows(draft);
    join_small_updates(draft);
    overlap_collectives(draft);
    return {std::move(draft), recomputed};
}

}  // namespace ortrain
