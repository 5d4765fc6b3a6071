"""Times Kiln's attention beside PyTorch's kernels in one run, and writes the table for docs/performance.md."""

import argparse
import json
import re
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path

import peers
import torch
from libkiln import Library
from shapes import SHAPES, Shape
from table import format_tables
from timing import kernel_microseconds


def random(*sizes: int) -> torch.Tensor:
    return torch.randn(*sizes, dtype=torch.bfloat16, device="cuda")


def forward_tensors(shape: Shape) -> dict[str, torch.Tensor]:
    queries, keys = sum(shape.seq_q), sum(shape.seq_kv)
    return {
        "q": random(queries, shape.heads_q, shape.d_qk),
        "k": random(keys, shape.heads_kv, shape.d_qk),
        "v": random(keys, shape.heads_kv, shape.d_v),
        "out": random(queries, shape.heads_q, shape.d_v),
        "lse": torch.empty(queries, shape.heads_q, device="cuda"),
    }


def time_shape(shape: Shape, libraries: dict[str, Library], options: argparse.Namespace) -> dict[str, list[float]]:
    cu_q, cu_kv = (
        torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device="cuda")
        for lengths in (shape.seq_q, shape.seq_kv)
    )
    tensors = forward_tensors(shape)
    if shape.backward:
        next(iter(libraries.values())).attention(tensors, cu_q, cu_kv, shape.causal, "auto")()
        tensors |= {"d" + name: random(*tensors[name].shape) for name in ("out", "q", "k", "v")}

    contenders: dict[str, Callable[[], object]] = {}
    for label, library in libraries.items():
        routes = ["auto", "portable"]
        if options.candidates:
            routes = [name for name in library.candidates(tensors, shape.causal) if re.search(options.candidates, name)]
        for route in routes:
            contenders[label + route] = library.attention(tensors, cu_q, cu_kv, shape.causal, route)
        if shape.group == "ragged":
            k, v = torch.stack((tensors["k"], tensors["v"]), dim=1).unbind(1)
            contenders[label + "interleaved"] = library.attention(tensors | {"k": k, "v": v}, cu_q, cu_kv, True, "auto")
    for name in peers.names_for(shape):
        if not options.candidates or name != "flash2":
            is_ragged = shape.group == "ragged"
            contenders[name] = (
                peers.ragged(name, shape, tensors, cu_q) if is_ragged else peers.dense(name, shape, tensors)
            )
    if shape.group == "decode":
        # Reads K and writes as much, which is as many bytes as decoding reads.
        copy = torch.empty_like(tensors["k"])
        contenders["copy"] = lambda: copy.copy_(tensors["k"])
    return kernel_microseconds(contenders)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs="+", type=Path, help="libkiln.so; give several builds to compare them")
    parser.add_argument("--only", default="", metavar="PATTERN", help="time the shapes whose names match")
    parser.add_argument("--candidates", metavar="PATTERN", help="time the candidates that match, not the router")
    parser.add_argument("--table", type=Path, help="write Markdown tables here")
    parser.add_argument("--json", type=Path, help="write each kernel's microseconds here")
    options = parser.parse_args()
    if options.table and (options.candidates or len(options.libraries) > 1):
        parser.error("--table takes one library, and no --candidates")
    libraries = {f"{path.stem}:" if len(options.libraries) > 1 else "": Library(path) for path in options.libraries}

    times = {}
    for shape in SHAPES:
        if re.search(options.only, shape.name):
            times[shape] = time_shape(shape, libraries, options)
            rates = (f"{name} {shape.flops / sum(kernels) / 1e6:.1f}" for name, kernels in times[shape].items())
            print(f"{shape.name:28} TFLOP/s:", ", ".join(rates), flush=True)
            if options.json:
                options.json.write_text(json.dumps({shape.name: kernels for shape, kernels in times.items()}))
    if options.table:
        machine = f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
        totals = {shape: {name: sum(kernels) for name, kernels in each.items()} for shape, each in times.items()}
        options.table.write_text(format_tables(machine, totals))


if __name__ == "__main__":
    main()
