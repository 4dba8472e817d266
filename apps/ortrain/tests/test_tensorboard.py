"""--tensorboard, read by protobuf with TensorFlow's field numbers, against --metrics."""

import struct

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from small_models import events_in, save_network
from test_recipe import JOB, save_cliff

SCHEMA = """
    name: "event.proto"
    message_type { name: "Value" field { name: "tag" number: 1 type: TYPE_STRING }
                   field { name: "simple_value" number: 2 type: TYPE_FLOAT } }
    message_type { name: "Summary"
                   field { name: "value" number: 1 label: LABEL_REPEATED type_name: "Value" } }
    message_type { name: "SessionLog" field { name: "status" number: 1 type: TYPE_INT32 } }
    message_type { name: "Event" field { name: "wall_time" number: 1 type: TYPE_DOUBLE }
                   field { name: "step" number: 2 type: TYPE_INT64 }
                   field { name: "file_version" number: 3 type: TYPE_STRING }
                   field { name: "summary" number: 5 type_name: "Summary" }
                   field { name: "session_log" number: 7 type_name: "SessionLog" } }"""
POOL = descriptor_pool.DescriptorPool()
POOL.Add(text_format.Parse(SCHEMA, descriptor_pb2.FileDescriptorProto()))
Event = message_factory.GetMessageClass(POOL.FindMessageTypeByName("Event"))
START = 1
LOGS = ["--tensorboard", "logs/first", "--metrics", "m.jsonl"]


def masked_crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def events_of(path):
    with path.open("rb") as file:
        while length := file.read(8):
            assert file.read(4) == masked_crc32c(length)
            data = file.read(*struct.unpack("<Q", length))
            assert file.read(4) == masked_crc32c(data)
            yield Event.FromString(data)


def curves_in(folder):
    """By tag, the steps and values that are left once each start has purged those from its own step on."""
    points = []
    for path in sorted(folder.glob("events.out.tfevents.*")):
        assert next(events_of(path)).file_version == "brain.Event:2"
        for event in events_of(path):
            if event.session_log.status == START:
                points = [point for point in points if point[1] < event.step]
            points += [(value.tag, event.step, value.simple_value) for value in event.summary.value]
    return {tag: [point[1:] for point in points if point[0] == tag] for tag, _, _ in points}


def logged(folder, kind, name):
    return [(event["step"], np.float32(event[name])) for event in events_in(folder / "m.jsonl", kind)]


def test_a_resumed_run_goes_on_with_its_curves(ortrain, tmp_path):
    save_network(tmp_path)
    job = [*JOB, *LOGS, "--val-split", 0.2, "--checkpoint", "saved", "--resume"]
    ortrain(*job, "--epochs", 2)
    ortrain(*job, "--epochs", 4)
    curves = curves_in(tmp_path / "logs/first")
    for name in ("loss", "lr", "grad_norm"):
        assert curves[f"train/{name}"] == logged(tmp_path, "step", name)
    assert curves["validation/accuracy"][1:] == logged(tmp_path, "eval", "accuracy")
    assert len(curves["validation/loss"]) == 5


def test_steps_that_a_run_gave_up_are_purged(ortrain, tmp_path):
    save_cliff(tmp_path)
    assert "starts again" in ortrain(*JOB, *LOGS, "--loss", "mse", "--train", "w", "--steps", 20).stderr
    assert curves_in(tmp_path / "logs/first")["train/loss"] == logged(tmp_path, "step", "loss")


def test_a_file_in_the_folders_place_is_refused(ortrain, tmp_path):
    save_network(tmp_path)
    assert "data.npz" in ortrain(*JOB, "--tensorboard", "data.npz", status=2).stderr.splitlines()[-1]
