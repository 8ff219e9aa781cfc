"""Meshes, transports, and the watch kept over them. Only this package imports mpi4py.

Importing `mpi4py.MPI` starts MPI, so the modules that do are themselves imported only once `runtime.start` has run.
"""
