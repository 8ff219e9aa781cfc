"""Host (NumPy) and CUDA (CuPy) memory behind one interface. Only this package imports CuPy."""
