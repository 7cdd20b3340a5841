"""Build the kernels' machine code for each architecture, which needs no GPU. Prints those that were built."""

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from libreyolo_data.device import kernels

# Each output dtype is built for the oldest architecture, and one for each of the others.
OUTPUTS = {
    75: ["u8", "fp16", "bf16", "fp32"],
    80: ["bf16"],
    86: ["fp16"],
    89: ["u8"],
    90: ["fp32"],
    100: ["bf16"],
    120: ["u8"],
}
OTHER_CHANNELS = {80: 1, 90: 4}
TABLES = {
    "tiles": "*i64",
    "matrices": "*fp32",
    "layers": "*i32",
    "weights": "*fp32",
    "covers": "*u8",
    "colours": "*fp32",
}
NUMBERS = {"width": "i32", "height": "i32", "layer_count": "i32", "edge_count": "i32", "pad": "fp32"}
BLOCK = dict(zip(("ROWS", "COLUMNS"), kernels._BLOCK))


def build(kernel, signature, architecture, **constants):
    constants |= BLOCK
    source = ASTSource(kernel, signature | dict.fromkeys(constants, "constexpr"), constants)
    assert triton.compile(source, target=GPUTarget("cuda", architecture, 32)).asm["cubin"]


if __name__ == "__main__":
    for architecture, dtypes in OUTPUTS.items():
        build(kernels.reduce_kernel, {"jobs": "*i64"}, architecture)
        for dtype in dtypes:
            signature = {"out": f"*{dtype}", **TABLES, **NUMBERS}
            build(kernels.render_kernel, signature, architecture, CHANNELS=3)
        if architecture in OTHER_CHANNELS:
            build(kernels.render_kernel, signature, architecture, CHANNELS=OTHER_CHANNELS[architecture])
        print(architecture)
