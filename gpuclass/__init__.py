"""Handing the lessons out, following a learner's progress, a class's logins, and marking."""
