"""Training a whole classifier with labels, as the paper's supervised baselines are."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from .._information.entropy import entropy
from .._scaling import Scaler
from .._threat import Ball
from ..nets import Encoder, MLPEncoder
from .heads import Classifier
from .loop import Progress, fit
from .modules import bind
from .objectives import Supervised
from .presets import Preset


def train_classifier(
    key: Array,
    body: nn.Module,
    head: nn.Module,
    x: np.ndarray,
    y: np.ndarray,
    ball: Ball,
    preset: Preset,
    *,
    mirror: bool = False,
    bfloat16: bool = False,
    progress: Progress | None = None,
) -> Classifier:
    label_entropy = entropy(np.unique_counts(y).counts)
    task = Supervised(preset.adversary(ball), body, head, mirror, bfloat16, label_entropy)
    optimizer, steps = preset.encoder_optimizer(), preset.steps
    if preset.constant_rate and not isinstance(body, Encoder | MLPEncoder):
        # Zhu et al. (2020, D.1) give the deep networks 200 epochs to the others' 300.
        steps = max(steps * 2 // 3, 1)
        schedule = optax.exponential_decay(0.1, max(steps // 4, 1), 0.1, staircase=True)
        optimizer = optax.chain(optax.add_decayed_weights(5e-4), optax.sgd(schedule, momentum=0.9))
    init_key, fit_key = jax.random.split(key)
    last, _ = fit(
        fit_key,
        task,
        (x, y),
        *task.init(init_key, x),
        optimizer,
        batch_size=preset.batch_size,
        steps=steps,
        progress=progress,
    )
    encode = bind(body, last.params["encoder"], last.state["encoder"]).folded()
    top = bind(head, last.params["partner"], last.state["partner"])
    return Classifier(encode, Scaler(jnp.zeros(()), jnp.ones(())), top)
