"""Attention timings as Markdown."""

from collections.abc import Iterable, Mapping
from statistics import geometric_mean

from shapes import Shape

Times = Mapping[Shape, Mapping[str, float]]


def row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cells) + " |"


def peer_of(times: Mapping[str, float]) -> float:
    return times["cudnn"] if "cudnn" in times else times["efficient"]


def format_grid(times: Times) -> list[str]:
    lines = [row(["d", "Length", "Kiln", "cuDNN", "Ratio", "Kiln portable", "FlashAttention-2"]), "|---" * 7 + "|"]
    pairs: dict[tuple[str, int], list[Shape]] = {}
    for shape in times:
        sizes = str(shape.d_qk) if shape.d_qk == shape.d_v else f"{shape.d_qk}/{shape.d_v}"
        pairs.setdefault((sizes + ("*" if shape.group == "wide" else ""), shape.seq_q[0]), []).append(shape)
    for (sizes, length), shapes in pairs.items():
        rates = {
            name: " / ".join(f"{shape.flops / times[shape][name] / 1e6:.0f}" for shape in shapes)
            for name in times[shapes[0]]
        }
        ratios = " / ".join(f"{peer_of(times[shape]) / times[shape]['auto']:.2f}" for shape in shapes)
        peer = rates.get("cudnn") or rates["efficient"]
        lines.append(row([sizes, str(length), rates["auto"], peer, ratios, rates["portable"], rates.get("flash2", "")]))
    grid = [peer_of(each) / each["auto"] for shape, each in times.items() if shape.group == "grid"]
    if grid:
        lines += [
            "",
            f"Against cuDNN, the geometric mean is {geometric_mean(grid):.2f} and the lowest {min(grid):.2f}.",
        ]
    return lines


def format_other(shape: Shape, times: Mapping[str, float]) -> str:
    if shape.group == "decode":
        megabytes = sum(shape.seq_kv) * shape.heads_kv * (shape.d_qk + shape.d_v) * 2 / 1e6
        kiln, copy = (megabytes / times[name] * 1e3 for name in ("auto", "copy"))
        return f"- Decode reads K and V at {kiln:.0f} GB/s, {kiln / copy:.0%} of a device copy's {copy:.0f} GB/s."
    kiln, cudnn, flash = (shape.flops / times[name] / 1e6 for name in ("auto", "cudnn", "flash2"))
    return (
        f"- The ragged batch runs at {kiln:.0f} TFLOP/s, against cuDNN's {cudnn:.0f} and FlashAttention-2's "
        f"{flash:.0f}. Interleaving K and V changes its time by {times['interleaved'] / times['auto'] - 1:+.1%}."
    )


def format_tables(machine: str, times: Times) -> str:
    lines = [f"{machine}. Cells are TFLOP/s, full / causal. At d 512 (*) the peer is the memory-efficient kernel."]
    square = {shape: each for shape, each in times.items() if shape.group in ("grid", "wide")}
    for title, backward in (("Forward", False), ("Backward", True)):
        lines += ["", f"### {title}", "", *format_grid({s: t for s, t in square.items() if s.backward == backward})]
    lines += ["", "### Ragged and decode", "", *(format_other(s, t) for s, t in times.items() if s not in square)]
    return "\n".join(lines) + "\n"
