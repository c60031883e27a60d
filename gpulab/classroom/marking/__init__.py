"""`gpulab grade`, and `gpulab validate`, which marks an instructor's own copies.

Marking: whole_class → marker → (a process a submission) student → notebook → (the student's kernel) taping
                                                                 → (a process an answer) judge → replay
Marks:   record (every attempt, as it was found) + course_file + people → results → reports
"""

from .validating import validate
from .whole_class import Batch, grade

__all__ = ["Batch", "grade", "validate"]
