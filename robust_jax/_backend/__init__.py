"""Running on the hardware at hand: devices, memory, precision and the CPU's rewrite."""
