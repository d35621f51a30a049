"""Experiments: one module for each table. Run one with python -m experiments.NAME."""

import sys

# Each imports `common` by its installed name, so that a copy runs anywhere. In a checkout, that
# name must mean this folder.
sys.modules.setdefault("robust_jax.experiments", sys.modules[__name__])
