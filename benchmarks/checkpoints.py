"""rj.pretrained beside Transformers and timm on real weights: python -m benchmarks.checkpoints.

It prints each difference's length over that of the reference, on two random images.
"""

import tempfile
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
import tyro

import robust_jax as rj

NAMES = (
    "facebook/dinov2-small",
    "microsoft/resnet-50",
    "google/vit-base-patch16-224",
    "timm/resnet18.a1_in1k",
)


def reference(name: str, folder: str) -> Any:
    if name.startswith("timm/"):
        import timm

        return timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()
    import transformers

    model = transformers.AutoModel.from_pretrained(folder).eval()
    # A ViT classifier has no pooler, and Transformers makes a random one up.
    return lambda x: model(x)[0][:, 0] if "vit" in name else model(x).pooler_output.flatten(1)


def main(names: tuple[str, ...] = NAMES) -> None:
    x = np.random.default_rng(0).random((2, 224, 224, 3), np.float32)
    for name in names:
        ours: Any = rj.pretrained(name)
        found = jax.jit(lambda f, x: (f(x), jax.grad(lambda x: jnp.sin(f(x)).sum())(x)))(ours, x)
        with tempfile.TemporaryDirectory() as folder:
            ours.save_pretrained(folder)  # So that writing it back is checked too.
            given, (mean, deviation) = (
                torch.tensor(x, requires_grad=True),
                map(torch.tensor, (ours.module.mean, ours.module.deviation)),
            )
            codes = reference(name, folder)(((given - mean) / deviation).movedim(-1, 1))
            expected = (
                codes.detach().numpy(),
                torch.autograd.grad(codes.sin().sum(), given)[0].numpy(),
            )
        errors = (
            np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(found, expected, strict=True)
        )
        print("{:<30} codes {:.0e}, input gradients {:.0e}".format(name, *errors), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
