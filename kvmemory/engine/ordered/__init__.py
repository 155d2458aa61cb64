"""The ordered engine: a forward pass whose bits do not depend on how it is split, threaded or vectorised.

- `spec`, `tensor_names`, `rotary`, `weight_types` and `packing` describe the model and lay it out.
- `engine` takes calls, `scheduler` and `passes` put them into passes, and `thread_pool` shares a pass among threads.
- `decoder` is one pass, and `kernels`, `linear` and `attention` are its steps.
- `simd`, `matmul`, `quantised_matmul`, `unpacking` and `processors` emit the instructions, which `compiling` caches.

A floating-point sum depends on its order, so the order is fixed:

- Each output of a matrix product is one chain of fused multiply-adds in index order. Lanes, tiles and threads spread
  across outputs, never across a chain. With quantised weights, a link is the exact integer product of 32 inputs.
- The sums in norms and softmax gather index `i` in lane `i mod 16` on every processor, and add the lanes in order.
- The exponential and the rotary table are computed here from IEEE operations, as libm's results vary between machines.
- Weights keep the checkpoint's type, sums are float32, and state is rounded to float16 before anything reads it. The
  large activations of Gemma and Qwen travel between layers in float32.

So nothing here may use `fastmath`, libm or a numpy reduction on floats: each of those picks its own order or rounding.
"""
