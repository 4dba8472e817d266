#include "report/tensorboard.h"

#include <absl/crc/crc32c.h>
#include <google/protobuf/unknown_field_set.h>

#include <bit>
#include <chrono>

// An event file is a TFRecord file of tensorflow.Event messages. So few of their fields are needed that they
// go by number.
namespace ortrain {
namespace {

using Message = google::protobuf::UnknownFieldSet;
using Scalars = std::vector<std::pair<std::string, double>>;

enum class Payload : uint8_t { FileVersion = 3, Summary = 5, SessionLog = 7 };

std::string serialized(const Message& message) {
    std::string bytes;
    ensure(message.SerializeToString(&bytes), "an event is small");
    return bytes;
}

std::string little_endian(std::unsigned_integral auto number) {
    static_assert(std::endian::native == std::endian::little);
    return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string with_checksum(const std::string& bytes) {
    constexpr uint32_t mask = 0xa282ead8;
    return bytes + little_endian(std::rotr(static_cast<uint32_t>(absl::ComputeCrc32c(bytes)), 15) + mask);
}

double wall_time() {
    return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::string record(int64_t step, Payload kind, std::string_view payload) {
    Message event;
    event.AddFixed64(1, std::bit_cast<uint64_t>(wall_time()));
    event.AddVarint(2, step);
    event.AddLengthDelimited(static_cast<int>(kind), payload);
    const std::string bytes = serialized(event);
    return with_checksum(little_endian(uint64_t{bytes.size()})) + with_checksum(bytes);
}

std::string scalars_record(int64_t step, std::string_view group, const Scalars& scalars) {
    Message summary;
    for (const auto& [name, number] : scalars) {
        Message value;
        value.AddLengthDelimited(1, fmt::format("{}/{}", group, name));
        value.AddFixed32(2, std::bit_cast<uint32_t>(static_cast<float>(number)));
        summary.AddLengthDelimited(1, serialized(value));
    }
    return record(step, Payload::Summary, serialized(summary));
}

/// Makes TensorBoard drop what the folder has of this step and later ones.
std::string start_record(int64_t step) {
    constexpr int start = 1;
    Message log;
    log.AddVarint(1, start);
    return record(step, Payload::SessionLog, serialized(log));
}

}  // namespace

void TensorBoardLog::on_start(int64_t resumed_steps) {
    create_directories(folder_);
    // TensorBoard reads a folder's files in the order of their names.
    file_.emplace(folder_ / fmt::format("events.out.tfevents.{:.6f}.ortrain", wall_time()), "wxe");
    file_->append(record(0, Payload::FileVersion, "brain.Event:2") +
                  start_record(resumed_steps > 0 ? resumed_steps + 1 : 0));
}

void TensorBoardLog::on_step(const StepReport& step) {
    Scalars scalars{{"loss", step.loss}, {"lr", step.learning_rate}, {"step_ms", step.milliseconds}};
    if (step.gradient.norm != 0) scalars.emplace_back("grad_norm", step.gradient.norm);
    if (step.loss_scale) scalars.emplace_back("loss_scale", *step.loss_scale);
    file_->append(scalars_record(step.step, "train", scalars));
}

void TensorBoardLog::on_evaluation(const StepReport& after, const Evaluation& evaluation) {
    Scalars scalars{{"loss", evaluation.loss}};
    for (const auto& [kind, value] : evaluation.scores) scalars.emplace_back(kind->name, value);
    file_->append(scalars_record(after.step, "validation", scalars));
}

void TensorBoardLog::on_restart() { file_->append(start_record(1)); }

}  // namespace ortrain
