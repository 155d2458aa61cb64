"""The ordered engine: a forward pass whose bits do not depend on how it is split, threaded or vectorised.

`spec`, `names`, `packing`, `rotary` and `decoder` describe the model, `kernels` and `attention` are its arithmetic, and
`lanes`, `tiles` and `crew` emit the instructions. Nothing here may use `fastmath`, libm or a numpy reduction on floats:
each of those picks its own order or rounding.
"""
