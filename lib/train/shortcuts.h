#pragma once

#include "inputs/pass.h"

/// Which work a pass leaves out, and the steps that it then takes.
namespace ortrain {

/// Steps that run the whole model. Their tokens are packed if they may be, and a sample of the batches shows
/// that it pays.
void add_whole_steps(Pass& pass, ProgramCache& programs, bool may_pack);

/// Steps that are given what the frozen layers gave, and those that run these once. It adds nothing and
/// returns false unless that has one size for each example, and takes at most `room` bytes for all.
bool add_steps_after_frozen_layers(Pass& pass, ProgramCache& programs, int64_t room, bool may_pack);

/// What the frozen layers give for all examples of the pass.
int64_t frozen_bytes(const Pass& pass);

}  // namespace ortrain
