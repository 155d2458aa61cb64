"""The grid engine: any causal transformers model, on the CPU or a GPU.

torch picks the order of a sum by the shapes that it is given, so a prompt is always cut at the same absolute
positions. Each chunk then meets the same kernels with the same inputs, whether the state before it was computed just
now or read from disk.

Chunks
    Only whole chunks are stored, and the rest of an example is computed with the new task. `forward` computes again
    whatever follows the last whole chunk, so it gives the cold run's hash for every split of the tokens, also after
    `truncate` or `generate`. Decoded state is never reused or stored. Decoding takes one token a pass, since checking
    guesses would change the shapes.

Recurrent layers
    Their state is a snapshot after a whole chunk. A state goes on from the latest one at or before its end, so cutting
    it back may cost more than a chunk. `recurrent.py` has the snapshots, and `probe.py` what a model must show.

Loading
    A few tokens are run through the model, to see whether it is causal and what its cache holds. If that cache cannot
    be grafted, each `forward` runs the whole text in one pass. A model that returns no cache does so for each decoded
    token too.

    Missing, mismatched, surplus or truncated weights are an error, where transformers would warn. So are NaN or
    infinite logits. A model too large for the free memory is refused before its weights are downloaded. A checkpoint
    without tokenizer.json has its older tokenizer files converted.

The fingerprint
    State is used only under the fingerprint that made it. Besides what every engine's holds, this one has:

    - the type, the chunk size and the attention kernel;
    - the processor's model and instruction sets, and either the thread count or the GPU's model;
    - the versions of torch, transformers and their optional kernel packages, and torch's build;
    - environment variables that choose kernels, such as MKL_CBWR and CUBLAS_WORKSPACE_CONFIG;
    - the logits of the run at loading.

Beside your own use of torch
    Your thread count, TF32 and attention switches, default type and device, autocast and grad mode change no hash, and
    are as you left them after each call. The process-wide ones are held at fixed values during a pass. If another
    thread changes them meanwhile, the pass is repeated. All grid engines in a process take turns by the pass.

On a GPU
    Passes use torch's deterministic algorithms, without TF32, and stored state arrives through pinned memory and
    stays there (`hot_blocks.py`). The families in `graphs.FAMILIES` run from CUDA graphs, with flash attention between
    them in the 16-bit types. Any other model runs kernel by kernel, and so does one whose graphs fail to capture or to
    agree with the plain model. tests/engine/test_gpu.py runs wherever torch finds a GPU.
"""
