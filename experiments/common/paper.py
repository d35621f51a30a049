"""The figures that Zhu et al. (2020) report. None of them is measured here."""

# Tables 1, 3, 4 and 5, in per cent: clean and PGD with the MLP head, then with the linear head.
# The paper's Fashion-MNIST table repeats InfoMax's 85.93 for the standard linear classifier.
ACCURACY = {
    "cifar10": {
        ("dim", "standard"): (58.77, 0.22, 47.01, 0.15),
        ("dim", "robust"): (29.75, 15.08, 22.79, 10.28),
        ("local", "standard"): (62.54, 14.06, 50.29, 10.98),
        ("local", "stopped"): (51.59, 27.53, 48.55, 13.52),
        ("local", "robust"): (52.34, 31.52, 43.55, 25.15),
        ("supervised", "standard"): (86.33, 0.07, 86.36, 0.02),
        ("supervised", "robust"): (70.71, 40.50, 72.44, 39.98),
    },
    "mnist": {
        ("dim", "standard"): (96.96, 0.00, 84.88, 0.00),
        ("dim", "robust"): (44.99, 16.70, 11.35, 11.35),
        ("local", "standard"): (96.67, 9.97, 82.10, 3.69),
        ("local", "stopped"): (94.68, 12.79, 77.72, 4.73),
        ("local", "robust"): (95.05, 60.64, 73.99, 30.55),
        ("supervised", "standard"): (99.13, 0.45, 99.13, 0.00),
        ("supervised", "robust"): (99.25, 95.73, 99.21, 95.29),
    },
    "fashion-mnist": {
        ("dim", "standard"): (89.58, 0.00, 85.93, 0.00),
        ("dim", "robust"): (48.61, 14.95, 10.00, 10.00),
        ("local", "standard"): (90.45, 5.38, 87.37, 18.20),
        ("local", "stopped"): (81.66, 29.71, 86.27, 23.40),
        ("local", "robust"): (84.31, 70.44, 81.05, 61.33),
        ("supervised", "standard"): (92.09, 0.00, 85.93, 0.00),
        ("supervised", "robust"): (87.94, 77.59, 88.05, 77.15),
    },
    "svhn": {
        ("dim", "standard"): (50.15, 0.00, 38.94, 0.00),
        ("dim", "robust"): (19.59, 19.59, 19.59, 19.59),
        ("local", "standard"): (74.32, 26.29, 58.37, 21.62),
        ("local", "stopped"): (71.85, 29.59, 54.76, 25.00),
        ("local", "robust"): (68.25, 40.23, 49.04, 30.56),
        ("supervised", "standard"): (91.97, 9.77, 91.33, 9.29),
        ("supervised", "robust"): (90.14, 65.35, 89.60, 64.48),
    },
}

# Figure 1, read off the plot. By the share of the radius that a CIFAR-10 classifier trained at:
# the range of its logits' vulnerability in nats, and of its adversarial gap in per cent.
VULNERABILITY = {
    0.0: ((0.89, 1.20), (85, 95)),
    0.25: ((0.75, 0.78), (68, 72)),
    1.0: ((0.62, 0.70), (30, 34)),
}
