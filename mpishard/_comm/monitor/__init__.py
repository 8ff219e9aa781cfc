"""The watch kept over a job: what each rank called, whether the ranks agree, and how a failed job ends."""
