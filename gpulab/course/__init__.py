"""The lessons as files: where they are, the learner's copy, and their recordings."""
