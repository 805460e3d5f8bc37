"""What the kernels are built from: vectors of lanes, dense layers, and the compiler."""
