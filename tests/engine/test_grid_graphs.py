"""The pass in pieces, without a GPU: a stand-in for a CUDA graph records operations, and replays them in place."""

from contextlib import nullcontext

import pytest
import torch
from grid_support import (
    WINDOW,
    check_decoding,
    check_grafts,
    cublas_settings,
    distance,
    save_family,
    stock_logits,
    stock_model,
)
from support import random_tokens
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from kvmemory import load_engine
from kvmemory.engine.grid import probe, settings


class Graph(TorchDispatchMode):
    """Like the real one, it keeps every Python value and every address as they were at capture."""

    def capture_begin(self, pool, capture_error_mode):
        self.operations = []
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if operation is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        result = operation(*arguments, **options or {})
        if not operation.is_view:
            self.operations.append((operation, arguments, options or {}, result))
        return result

    def replay(self):
        for operation, arguments, options, result in self.operations:
            for old, new in zip(tree_leaves(result), tree_leaves(operation(*arguments, **options)), strict=True):
                old.copy_(new)


@pytest.fixture(autouse=True)
def pretended_gpu(monkeypatch):
    monkeypatch.setattr(probe, "can_capture", lambda model: True)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    for name in "graph_pool_handle", "synchronize", "Stream", "stream":
        monkeypatch.setattr(torch.cuda, name, nullcontext)


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "phi3", "gpt_neox"])
def test_replayed_pieces_are_close_to_stock_and_graft_exactly(tmp_path, family):
    folder, tokens = save_family(tmp_path, family), random_tokens(260)
    engine, model = load_engine(folder, numerics="grid", threads=1), stock_model(folder)
    assert engine.grain == probe.GRAPH_GRAIN
    found, wanted = engine.score(tokens, engine.new_state(), 8), stock_logits(model, tokens)[-8:]
    assert distance(found, wanted) < 1e-4 < distance(found[1:], wanted[:-1])
    check_grafts(engine, [WINDOW, 120, 127, 128, 129, 300])
    check_decoding(engine, model, 1e-3)


def test_a_model_that_cannot_be_captured_runs_without_graphs(tmp_path, monkeypatch, caplog):
    def refuse(*arguments):
        raise RuntimeError("capture failed")

    monkeypatch.setattr(Graph, "__torch_dispatch__", refuse)
    engine = load_engine(save_family(tmp_path, "llama"), numerics="grid", threads=1)
    assert (engine.grain, engine.inexact) == (probe.CPU_GRAIN, "") and "capture failed" in caplog.text
    check_grafts(engine, [130])


def test_the_gpus_settings_are_held_and_given_back(monkeypatch):
    monkeypatch.setattr(torch.cuda, "set_device", nullcontext)

    def now():
        deterministic = torch.are_deterministic_algorithms_enabled()
        return matmul.fp32_precision, matmul.allow_bf16_reduced_precision_reduction, deterministic

    with cublas_settings(fp32_precision="tf32", allow_bf16_reduced_precision_reduction=False) as matmul:
        assert settings.Settings(torch.device("cuda", 0), 1).run(now, repeatable=True) == ("ieee", True, True)
        assert now() == ("tf32", False, False)
