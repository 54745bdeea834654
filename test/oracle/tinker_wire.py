"""Records the bytes that the official Tinker client sends for two passes, and what it reads from two replies.

It needs only `tinker`, and reaches no server.
"""

import json
from pathlib import Path

import numpy as np
import tinker
from tinker import types
from tinker.proto import request_conv, response_conv
from tinker.proto import tinker_public_pb2 as pb

FIXTURE = Path(__file__).resolve().parent.parent / "fixtures" / "tinker-wire.json"
ROWS = [[5, 300, 70000, 2], [9, 8]]


def tensor(values, dtype):
    return types.TensorData(data=values, dtype=dtype, shape=[len(values)])


def request(loss_fn, names, config, forward_only):
    data = [
        {"tokens": row, "inputs": {name: [(n - i) / 4 for i in range(len(row) - 1)] for n, name in enumerate(names)}}
        for row in ROWS
    ]
    datums = [
        types.Datum(
            model_input=types.ModelInput.from_ints(row["tokens"][:-1]),
            loss_fn_inputs={
                "target_tokens": tensor(row["tokens"][1:], "int64"),
                **{name: tensor(values, "float32") for name, values in row["inputs"].items()},
            },
        )
        for row in data
    ]
    work = types.ForwardBackwardInput(data=datums, loss_fn=loss_fn, loss_fn_config=config)
    whole = types.ForwardBackwardRequest(forward_backward_input=work, model_id="run:train:0", seq_id=200)
    message = request_conv.forward_backward_request_to_proto(whole)
    message.forward_only = forward_only
    described = {"data": data, "lossFn": loss_fn, "lossConfig": config or {}, "forwardOnly": forward_only}
    return {"pass": described, "hex": message.SerializeToString(deterministic=True).hex()}


def pass_reply():
    """One record in float32 and one in BF16, as a reply may be in several."""
    message = pb.ForwardBackwardOutput(loss_fn_output_type="ArrayRecord", metrics={"loss:sum": 1.5})
    values = np.array([-0.5, -1.25, -3, -8], dtype=np.float32)
    halves = (values.view(np.uint32) >> 16).astype(np.uint16)
    for array, dtype in [(values, pb.DTYPE_FLOAT32), (halves, pb.DTYPE_BFLOAT16)]:
        offsets = np.array([0, 3, 4], dtype=np.int64) * array.itemsize
        logprobs = pb.BatchedTensor(data=array.tobytes(), offsets=offsets.tobytes(), dtype=dtype)
        message.loss_fn_outputs.add(num_datums=2, fields={"logprobs": logprobs})
    sent = message.SerializeToString(deterministic=True)
    read = response_conv.deserialize_forward_backward_output(sent)
    logprobs = [datum["logprobs"].data for datum in read.loss_fn_outputs]
    return {"hex": sent.hex(), "logprobs": logprobs, "metrics": list(read.metrics)}


def sample_reply():
    floats = lambda *values: np.array(values, dtype=np.float32).tobytes()
    message = pb.SampleResponse(prompt_logprobs=floats(np.nan, -2.5), prompt_cache_hit_tokens=2)
    tokens = np.array([7, 150000], dtype=np.int32).tobytes()
    message.sequences.add(stop_reason=pb.STOP_REASON_LENGTH, tokens=tokens, logprobs=floats(-0.25, -4))
    sent = message.SerializeToString(deterministic=True)
    read = response_conv.deserialize_sample_response(sent)
    [sequence] = read.sequences
    found = {"tokens": sequence.tokens, "logprobs": sequence.logprobs, "promptLogprobs": read.prompt_logprobs}
    return {"hex": sent.hex(), "read": found}


clips = {"clip_high_threshold": 1.0, "clip_low_threshold": 1.0}
record = {
    "client": tinker.__version__,
    "requests": [
        request("cross_entropy", ["weights"], None, True),
        request("cispo", ["advantages", "logprobs", "weights"], clips, False),
    ],
    "passReply": pass_reply(),
    "sampleReply": sample_reply(),
}
FIXTURE.write_text(json.dumps(record) + "\n")
