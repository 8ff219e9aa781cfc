"""Integer geometry and transfer plans: no MPI and no array data."""
