"""Stories, and how they are played against a harness and judged."""
