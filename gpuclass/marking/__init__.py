"""`gpulab grade`, and `gpulab validate`, which marks an instructor's own copies.

Marking: whole_class → marker → (a process a submission) warden → student → notebook → (the student's kernel) taping
                                                                          → (a process an answer) judge → replay
         Each arrow to another process gives up rights: confinement says which, and landlock and offline how.
Marks:   record (every attempt, as it was found) + course_file + people + dates → term → results → reports
"""

from .validating import validate
from .whole_class import Batch, Edits, grade
