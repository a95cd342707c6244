"""Learning online, step by step. The simulator and `Agent` both call these kernels."""
