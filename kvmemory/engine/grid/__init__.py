"""The grid engine: any causal transformers model, on the CPU or a GPU.

torch picks the order of a sum by the shapes that it is given, so a prompt is always cut at the same absolute
positions. Each chunk then meets the same kernels with the same inputs, whether the state before it was computed just
now or read from disk.
"""
