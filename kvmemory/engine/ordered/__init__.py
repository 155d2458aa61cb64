"""The ordered engine: a forward pass whose bits do not depend on how it is split, threaded or vectorised.

- `spec`, with `delta_spec` and `gemma4_spec`, describes the model, and `layers` each of its layers.
- `tensor_names`, `rotary`, `weight_types` and `packing` lay it out. `state` and `hybrid_state` hold what it has read.
- `engine` takes calls, `scheduler` and `passes` put them into passes, and `thread_pool` shares a pass among threads.
- `decoder` is one pass, and `kernels`, `linear` and `attention` are its steps.
- `delta` and `rowwise` are the steps that only some models take, and `steps` sets them up.
- `simd`, `matmul`, `quantised_matmul`, `unpacking` and `processors` emit the instructions, which `compiling` caches.

A floating-point sum depends on its order, so the order is fixed:

- Each output of a matrix product is one chain of fused multiply-adds in index order. Lanes, tiles and threads spread
  across outputs, never across a chain. With quantised weights, a link is the exact integer product of 32 inputs.
- The sums in norms and softmax gather index `i` in lane `i mod 16` on every processor, and add the lanes in order.
- The exponential and the rotary table are computed here from IEEE operations, as libm's results vary between machines.
- Weights keep the checkpoint's type, sums are float32, and keys and values are rounded to float16 before anything
  reads them. A recurrent state stays in float32, and so do the large activations of Gemma and Qwen between layers.

So nothing here may use `fastmath`, libm or a numpy reduction on floats: each of those picks its own order or rounding.
"""
