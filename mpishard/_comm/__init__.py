"""Meshes, transport, and the watch kept over them. Only this package imports mpi4py.

Importing `mpi4py.MPI` starts MPI, so the modules that do (link, transport, watchdog, departures, debug)
are themselves imported only once `runtime.start` has run.
"""
