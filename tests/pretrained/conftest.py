import contextlib
import importlib.metadata

import pytest

# PyPI's torchvision cannot load its compiled operators beside PyTorch's CPU build, and fails on
# import for lack of two. timm and Transformers need only its transforms.
with contextlib.suppress(ImportError):
    vision = importlib.metadata.version("torchvision")
    import torch

    if "+cpu" in torch.__version__ and "+cpu" not in vision:
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")


@pytest.fixture
def without_torch(monkeypatch):
    """Only the built-in families can then be read."""
    monkeypatch.setattr("robust_jax._pretrained.model.find_spec", lambda name: None)
