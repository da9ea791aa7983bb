"""A step of some hundred kernels as one launch of a CUDA graph. Python takes longer to start them than they run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor

from w2m_ns.render.transfers import upload

Step = Callable[..., Sequence[Tensor]]


class Graphs:
    """Runs a step directly the first time that it meets a key, captures it the second time, and replays it after that.

    The key stands for all that the step reads apart from tensors. The step must not wait for the GPU, and whatever
    it reads or changes must stay at its address until `forget`. On the CPU every step is run directly.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._seen = device, set[Hashable]()
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Tensor], Sequence[Tensor]]] = {}
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def __call__(self, key: Hashable, step: Step, *inputs: Tensor) -> Sequence[Tensor]:
        """The inputs are on the CPU. The outputs last until the next call."""
        if self._stream is None:
            return step(*inputs)
        key, placed = (key, *(each.shape for each in inputs)), [upload(each, self._device) for each in inputs]
        if key not in self._seen:
            self._seen.add(key)
            return self._aside(lambda: step(*placed))
        if key in self._graphs:
            for kept, new in zip(self._graphs[key][1], placed, strict=True):
                kept.copy_(new)
        else:
            graph = torch.cuda.CUDAGraph()
            self._graphs[key] = graph, placed, self._aside(lambda: self._capture(graph, step, placed))
        self._graphs[key][0].replay()
        return self._graphs[key][2]

    def forget(self) -> None:
        self._seen.clear()
        if self._graphs:
            self._graphs.clear()
            torch.cuda.empty_cache()  # Nothing else would use their memory again.

    def _capture(self, graph: torch.cuda.CUDAGraph, step: Step, inputs: list[Tensor]) -> Sequence[Tensor]:
        """Not by `torch.cuda.graph`, which collects garbage each time. Other threads may use the GPU meanwhile."""
        pool = next((other.pool() for other, _, _ in self._graphs.values()), None)
        graph.capture_begin(pool=pool, capture_error_mode="thread_local")
        try:
            return step(*inputs)
        finally:
            graph.capture_end()

    def _aside(self, work: Callable[[], Sequence[Tensor]]) -> Sequence[Tensor]:
        """The default stream cannot be captured, and libraries set themselves up for each stream that they meet."""
        assert self._stream is not None
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            outputs = work()
        torch.cuda.current_stream().wait_stream(self._stream)
        return outputs
