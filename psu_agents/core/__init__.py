"""What both backends share. It needs NumPy alone; the kernels compile its small functions."""
