"""What operations are made of: taking arguments, aligning, mapping, reducing, contracting and looking up."""
