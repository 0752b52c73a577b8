"""Runs a small network on each instruction set and in each precision, and compares it with torch in float64."""

import re

from support.small_networks import relative_error
from yolort import _C

ERRORS = {"fp32": 1e-5, "int16": 2e-3, "bf16": 2e-2}
FORMS = [
    (instructions, precision)
    for instructions in _C.instruction_sets()
    for precision in (
        ["bf16"] if "bf16" in instructions else ["int16"] if "vnni" in instructions else ["fp32", "int16"]
    )
]


def check(net, *heads, method=""):
    """Also, any number of threads gives the same bits."""
    net.finish(*heads)
    for form in FORMS:
        packed = net.pack(*form)
        expected = re.sub(r"Winograd( .x.)?|narrow", "AMX windows", method) if form[0] == "amx_bf16" else method
        assert any(re.search(expected, one) for one in packed.kernels.methods), packed.kernels.methods
        alone = net.run(packed)
        most_error = ERRORS[form[1]] * (2 if form == ("amd_avx2", "int16") else 1)  # paired products lose one bit
        for found, wanted in zip(alone, net.wanted, strict=True):
            assert relative_error(found, wanted) <= most_error, form
        for threads in 2, 5:
            assert all((a == b).all() for a, b in zip(alone, net.run(packed, threads), strict=True)), (form, threads)
    return packed.kernels.methods


def through_the_arena(net, x):
    """Two heads: a tensor that is stored in the arena and copied out, and a layer that reads its padding too."""
    return x, net.conv(x, 5, 1)
