"""A model that runs in torch."""

from __future__ import annotations

import gc

import torch

from lmmagic.models.local import LocalModel


class TorchModel(LocalModel):
    def close(self) -> None:
        super().close()
        if torch.cuda.is_initialized():
            gc.collect()
            torch.cuda.empty_cache()
