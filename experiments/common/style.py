"""Colours and labels."""

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN = "#0072b2", "#e69f00", "#009e73"
NORM_LABELS = {"linf": "L-infinity", "l2": "L2", "l1": "L1"}
