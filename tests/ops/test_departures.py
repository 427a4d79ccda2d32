import json

import pytest
import torch

from bench import provider
from bench.model.departures import for_dtype
from bench.model.errors import UsageError
from bench.registry import Provider


def test_a_declaration_becomes_plain_data_for_one_dtype():
    declared = {
        "truncates": {torch.bfloat16, "fp16"},
        "matmul_flushes": "bfloat16",
        "fp8_max": {"bf16": 224, "float16": 240},
        "in_place": {"float32": True},
        "rounds": frozenset({"scales"}),
    }
    assert json.loads(json.dumps(for_dtype(declared, "bfloat16"))) == {
        "truncates": ["bfloat16", "float16"],
        "matmul_flushes": ["bfloat16"],
        "fp8_max": 224,
        "rounds": ["scales"],
    }


def test_the_hardware_decides_for_the_dtypes_that_a_provider_leaves_out():
    mine = Provider("token_quant", "mine", print, departures={"fp8_max": {"bfloat16": 224}})
    found = [mine.departures_on({"fp8_max": 240}, dtype) for dtype in ("bfloat16", "float16")]
    assert found == [{"fp8_max": 224}, {"fp8_max": 240}]


@pytest.mark.parametrize(
    ("departures", "words"),
    [
        ({"truncate": True}, "did you mean 'truncates'"),
        ({"truncates": ["bfloat"]}, "did you mean 'bfloat16'"),
        ({"fp8_max": {"int8": 224}}, "unknown dtype 'int8'"),
        ({"fp8_max": float("nan")}, "expected a number"),
        ({"scale_floor": "small"}, "expected a number"),
        ({"in_place": "no"}, "expected True, False"),
        ({"scale_format": ["ue8m0"]}, "unknown value"),
        ({"rounds": ("scale",)}, "did you mean 'scales'"),
        ({"rounds": True}, "expected a collection of names"),
        (["truncates"], "must be a mapping"),
    ],
)
def test_a_bad_declaration_is_named(departures, words):
    with pytest.raises(UsageError, match=words):
        provider("token_quant", "mine", departures=departures)(print)
