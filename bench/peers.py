"""PyTorch's attention kernels, on the same tensors as Kiln's."""

from collections.abc import Callable, Mapping

import torch
from shapes import Shape
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

BACKENDS = {
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "flash2": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}


def names_for(shape: Shape) -> list[str]:
    if shape.group == "decode":
        return []
    if shape.d_qk > 256:
        return ["efficient"]
    return ["cudnn", "flash2"] if shape.d_qk == shape.d_v else ["cudnn"]


def dense(name: str, shape: Shape, tensors: Mapping[str, torch.Tensor]) -> Callable[[], object]:
    def by_batch(key: str) -> torch.Tensor:
        return tensors[key].unflatten(0, (len(shape.seq_q), -1)).transpose(1, 2)

    # Asking for gradients makes the forward write its lse, as Kiln's does.
    inputs = [by_batch(key).detach().requires_grad_() for key in "qkv"]

    def forward() -> torch.Tensor:
        with sdpa_kernel(BACKENDS[name]):
            return scaled_dot_product_attention(*inputs, is_causal=shape.causal)

    if not shape.backward:
        return forward
    out, dout = forward(), by_batch("dout")
    return lambda: torch.autograd.grad(out, inputs, dout, retain_graph=True)


def ragged(name: str, shape: Shape, tensors: Mapping[str, torch.Tensor], cu: torch.Tensor) -> Callable[[], object]:
    longest = max(shape.seq_q)
    if longest < 2:
        raise ValueError("PyTorch's ragged cuDNN attention does not return when the longest query is 1 token")
    q, k, v = (tensors[key] for key in "qkv")
    if name == "cudnn":
        cudnn = torch.ops.aten._cudnn_attention_forward
        return lambda: cudnn(q, k, v, None, cu, cu, longest, longest, True, 0.0, shape.causal, False)
    return lambda: torch.ops.aten._flash_attention_forward(q, k, v, cu, cu, longest, longest, 0.0, shape.causal, False)
