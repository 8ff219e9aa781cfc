"""Local arithmetic that waits, and the three ways to run it. Nothing here knows of MPI or of layouts."""
