"""Races compilers of PyTorch models on six `transformers` architectures. Run it as `python -m benchmarks.models`.

The weights are random, so nothing is downloaded. Each contender has a process of its own for each model, in which it is
checked against eager PyTorch and timed alternately with it.
"""

import argparse
import importlib.util
import logging
import statistics
import time
import warnings
from typing import Any, NamedTuple

from .measuring import Function, describe_machine, in_child, steady_seconds, table_row, timed_call, with_progress

ROUNDS = 5
# Idle threads spin for about this long, and would take a core from whichever side is timed next.
SETTLING_SECONDS = 0.25


class Model(NamedTuple):
    """`family` is the prefix of its `transformers` classes. The input is this many `tokens`, or one image if None."""

    family: str
    tokens: int | None
    settings: dict[str, Any]

    def built(self) -> tuple[Any, Any]:
        """The module and its input."""
        import torch
        import transformers

        torch.manual_seed(0)
        configuration = getattr(transformers, f"{self.family}Config")(**self.settings)
        module = transformers.AutoModel.from_config(configuration).eval()
        if self.tokens is None:
            return module, torch.randn(1, 3, 224, 224)
        return module, torch.randint(configuration.vocab_size, (1, self.tokens))


def _layers(count: int, width: int, **settings: Any) -> dict[str, Any]:
    return {"num_hidden_layers": count, "hidden_size": width, "intermediate_size": 1536, **settings}


MODELS = {
    "bert": Model("Bert", 128, {}),
    "minilm": Model("Bert", 24, _layers(6, 384)),
    "gpt2": Model("GPT2", 128, {"use_cache": False}),
    "llama": Model("Llama", 64, _layers(12, 576, num_attention_heads=9, num_key_value_heads=3, use_cache=False)),
    "vit": Model("ViT", None, {}),
    "resnet50": Model("ResNet", None, {}),
}
# Each contender's keyword arguments for `torch.compile`.
ARGUMENTS: dict[str, dict[str, Any]] = {
    "stepwell": {"backend": "stepwell", "options": {"fallback": False}},
    "inductor": {"backend": "inductor"},
    "stepwell-frozen": {"backend": "stepwell", "options": {"fallback": False, "freeze": True}},
    "inductor-frozen": {"backend": "inductor", "options": {"freezing": True}},
}


class Result(NamedTuple):
    first_seconds: float
    speed_up: float


def as_onnx(module: Any, example: Any) -> bytes:
    import torch

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    return torch.onnx.export(module, (example,), verbose=False).model_proto.SerializeToString()


def in_onnx_runtime(model: bytes) -> Function:
    import onnxruntime
    import torch

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(model, settings)
    [name] = (each.name for each in session.get_inputs())
    return lambda x: tuple(map(torch.from_numpy, session.run(None, {name: x.numpy()})))


def in_openvino(model: bytes) -> Function:
    import openvino
    import torch

    # By default it computes in bfloat16 where the CPU can.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": torch.get_num_threads()}
    core = openvino.Core()
    request = core.compile_model(core.read_model(model), "CPU", settings).create_infer_request()
    return lambda x: tuple(map(torch.from_numpy, request.infer([x.numpy()]).values()))


RUNTIMES = {"onnxruntime": in_onnx_runtime, "openvino": in_openvino}
CONTENDERS = [*ARGUMENTS, *RUNTIMES]


def measure(model: Model, contender: str) -> Result:
    import torch

    warnings.simplefilter("ignore", FutureWarning)
    torch.set_grad_enabled(False)
    eager, x = model.built()

    def ready() -> tuple[Function, Any]:
        if contender in RUNTIMES:
            fast = RUNTIMES[contender](as_onnx(eager, x))
        else:
            fast = torch.compile(eager, **ARGUMENTS[contender])
        return fast, fast(x)[0]

    def seconds(function: Function) -> float:
        time.sleep(SETTLING_SECONDS)
        return steady_seconds(function, (x,))

    first_seconds, (fast, result) = timed_call(ready, ())
    expected = eager(x)[0]
    error = (result - expected).norm() / expected.norm()
    assert error < 1e-4, f"{contender} is off by {error:.2g} of the result"
    return Result(first_seconds, statistics.median(seconds(eager) / seconds(fast) for _ in range(ROUNDS)))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__.partition("\n")[0])
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    options = parser.parse_args()
    runtimes = [name for name in RUNTIMES if name in options.contenders]
    packages = ["stepwell", "torch", "transformers", *runtimes, *["onnxscript"] * bool(runtimes)]
    if missing := [package for package in packages if not importlib.util.find_spec(package)]:
        parser.error(f"this race needs more packages: pip install {' '.join(missing)}")
    print(describe_machine(packages))
    print("Times the speed of eager PyTorch in float32, and (first call in s)\n")
    print(table_row("", options.contenders))
    rows = []
    for name in options.only:
        row = [in_child(measure, MODELS[name], contender) for contender in with_progress(options.contenders, name)]
        print(table_row(name, (f"{result.speed_up:.2f} ({result.first_seconds:.0f})" for result in row)), flush=True)
        rows.append([result.speed_up for result in row])
    means = map(statistics.geometric_mean, zip(*rows, strict=True))
    print(table_row("geometric mean", (f"{mean:.2f}" for mean in means)))


if __name__ == "__main__":
    main()
