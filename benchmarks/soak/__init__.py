"""A long run of checked calls under random faults."""
