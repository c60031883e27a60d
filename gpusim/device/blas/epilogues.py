"""What cuBLASLt can do to a product before it stores it. An epilogue's code is a sum of these flags."""

import math

import numpy as np

from .contract import Call

DEFAULT, RELU, BIAS, DRELU, BGRAD, GELU, DGELU, AUX, BGRADA, BGRADB = (2**bit for bit in range(10))
EPILOGUES = {0, DEFAULT, BIAS, BGRADA, BGRADB}
EPILOGUES |= {forward | bias | aux for forward in (RELU, GELU) for bias in (0, BIAS) for aux in (0, AUX)}
EPILOGUES |= {backward | AUX | gradient for backward in (DRELU, DGELU) for gradient in (0, BGRAD)}
GELU_SLOPE, GELU_CUBE = math.sqrt(2 / math.pi), 0.044715  # of the approximation by tanh, which a card uses


def _gelus_tanh(x: np.ndarray) -> np.ndarray:
    return np.asarray(np.tanh(GELU_SLOPE * (x + GELU_CUBE * x * x * x)))


def finish(c: Call, a: np.ndarray, b: np.ndarray, x: np.ndarray) -> np.ndarray:
    """`x` is the batch of results, and `a` and `b` its factors. It reads and writes the call's other arrays."""
    kind = c.desc.epilogue
    if kind & BIAS:
        x += c.bias[:, :, None]
    if c.aux_output.size and kind & RELU:
        c.aux_output[...] = np.packbits(x >= 0, axis=1, bitorder="little").view(np.int8)
    elif c.aux_output.size:
        c.aux_output[...] = x
    if kind & RELU:
        x = np.maximum(x, 0)
    elif kind & GELU:
        x = x / 2 * (1 + _gelus_tanh(x))
    elif kind & DRELU:
        x = np.where(np.unpackbits(c.aux.astype(np.int8).view(np.uint8), 1, c.m, "little"), x, 0)
    elif kind & DGELU:
        tanh, inner_slope = _gelus_tanh(c.aux), GELU_SLOPE * (1 + 3 * GELU_CUBE * c.aux * c.aux)
        x = x * (1 + tanh + c.aux * (1 - tanh * tanh) * inner_slope) / 2
    if c.bias_gradient.size:
        c.bias_gradient[...] = b.sum(1) if kind == BGRADB else (a if kind == BGRADA else x).sum(2)
    return x
