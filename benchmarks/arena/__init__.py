"""A batch cluster in simulated time, which knows its faulty nodes and scores a detector."""
