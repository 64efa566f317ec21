"""What all kernels share: the vector type, the compiler settings and the thread runner."""
