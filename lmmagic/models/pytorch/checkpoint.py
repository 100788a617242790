"""Reads a model's safetensors files, one tensor at a time."""

from __future__ import annotations

import math
import mmap
from pathlib import Path

import torch
from safetensors import safe_open

from lmmagic.models.hub_files import weight_files


class ModelCheckpoint:
    """A file is mapped only while one tensor is read, so the weights are never in memory twice."""

    def __init__(self, folder: str, is_fixed: bool) -> None:
        """`is_fixed` says that the files are never written again, as in the hub's cache."""
        self._is_fixed = is_fixed
        self._files: dict[str, Path] = {}
        self.shapes: dict[str, list[int]] = {}
        paths = (Path(folder, name) for name in weight_files(Path(folder), "model.safetensors"))
        for path in filter(Path.exists, paths):
            with safe_open(path, "pt") as file:
                shapes = {name: file.get_slice(name).get_shape() for name in file.offset_keys()}
            self.shapes |= shapes
            self._files |= dict.fromkeys(shapes, path)

    @property
    def dtype(self) -> torch.dtype:
        """That of the largest tensor."""
        return self._mapped(max(self.shapes, key=lambda name: math.prod(self.shapes[name]))).dtype

    def read(self, *names: str, dtype: torch.dtype | None = None) -> torch.Tensor | None:
        """Those of the tensors that exist, joined along their first dimension."""
        parts = [self._mapped(name) for name in names if name in self._files]
        if not parts:
            return None
        dtype = dtype or parts[0].dtype
        if parts[0].ndim < 2 or not parts[0].numel():
            return (torch.cat(parts) if len(parts) > 1 else parts[0]).to(dtype, copy=True)
        # Outside the heap, so that the system gets it back once a prepacked copy replaces it.
        size = sum(map(torch.numel, parts)) * dtype.itemsize
        memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
        joined = torch.frombuffer(memory, dtype=dtype).view(-1, *parts[0].shape[1:])
        for target, part in zip(joined.split([*map(len, parts)]), parts, strict=True):
            target.copy_(part)
        return joined

    def table(self, name: str) -> torch.Tensor:
        """Left in its file if that is safe, so that only the rows in use take memory."""
        return self._mapped(name) if self._is_fixed else self._mapped(name).clone()

    def _mapped(self, name: str) -> torch.Tensor:
        with safe_open(self._files[name], "pt") as file:
            tensor: torch.Tensor = file.get_tensor(name)
        return tensor


def storage_dtype(saved: torch.dtype | None, computed: torch.dtype) -> torch.dtype:
    """Weights that were saved in 16 bits gain nothing by being held in 32."""
    return saved if saved and saved.itemsize == 2 and computed == torch.float32 else computed
