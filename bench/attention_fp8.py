"""Times FP8 and MXFP8 attention beside cuDNN's BF16 kernels in one run, and prints a Markdown table."""

import argparse
import math
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path

import peers
import torch
from attention import forward_tensors, random
from libkiln import AMAXES, BLOCK_SCALES, SCALARS, TWINS, Library
from shapes import FP8_SHAPES, Shape
from table import row
from timing import kernel_microseconds

E4M3 = torch.float8_e4m3fn
UNIT_SCALE = 127
SCALES = {"scale_s": 256.0, "descale_s": 1 / 256, "scale_dp": 4096.0, "descale_dp": 1 / 4096}


def per_tensor(wide: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    tensors = {name: tensor if name == "lse" else tensor.to(E4M3) for name, tensor in wide.items()}
    return tensors | {name: torch.tensor([SCALES.get(name, 1.0)], device="cuda") for name in SCALARS + AMAXES}


def block_scaled(wide: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    tensors = wide | {name: wide[name].to(E4M3) for name in ("q", "k", "v", "dout") if name in wide}
    if "dout" in wide:
        twins = (tensors["q"], tensors["k"], tensors["dout"], wide["dout"])
        tensors |= {name: twin.clone() for name, twin in zip(TWINS, twins, strict=True)}
    size = wide["q"].numel() // 32
    scales = {name: torch.full((size,), UNIT_SCALE, dtype=torch.uint8, device="cuda") for name in BLOCK_SCALES}
    return tensors | scales | {name: torch.zeros(1, device="cuda") for name in AMAXES}


def time_shape(shape: Shape, libraries: list[Library], routes: list[str]) -> dict[str, list[float]]:
    cu = torch.tensor([0, *accumulate(shape.seq_q)], dtype=torch.int32, device="cuda")
    wide = forward_tensors(shape)
    if shape.backward:
        libraries[0].attention(wide, cu, cu, shape.causal, "auto")()
        wide |= {"d" + name: random(*wide[name].shape) for name in ("out", "q", "k", "v")}
    contenders: dict[str, Callable[[], object]] = {"cuDNN BF16": peers.dense("cudnn", shape, wide)}
    # The contenders hold addresses only.
    kept = {"FP8": per_tensor(wide), "MXFP8": block_scaled(wide)}
    for index, library in enumerate(libraries):
        for scaling, tensors in kept.items():
            for route in {"auto" if "_" in route and shape.backward else route: 0 for route in routes}:
                name = f"{scaling} {route}" + (f" {index}" if index else "")
                contenders[name] = library.attention(tensors, cu, cu, shape.causal, route)
    return kernel_microseconds(contenders)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs="+", type=Path, help="libkiln.so; give several builds to compare them")
    parser.add_argument("--routes", nargs="+", default=["auto", "portable"], help="engines, or forward candidates")
    options = parser.parse_args()
    libraries = [Library(path) for path in options.libraries]
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}")
    print("", row(["Shape", "Contender", "TFLOP/s", "Ratio", "Each kernel, us"]), "|---" * 5 + "|", sep="\n")
    for shape in FP8_SHAPES:
        times = time_shape(shape, libraries, options.routes)
        for name, kernels in times.items():
            total, each = math.fsum(kernels), " ".join(f"{time:.0f}" for time in kernels)
            rate, ratio = shape.flops / total / 1e6, math.fsum(times["cuDNN BF16"]) / total
            print(row([shape.name, name, f"{rate:.0f}", f"{ratio:.2f}", each]), flush=True)


if __name__ == "__main__":
    main()
