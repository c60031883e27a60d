"""`gpulab grade`, and `gpulab validate`, which marks an instructor's own copies.

whole_class → marker → (a process a submission) warden → student → notebook → (the student's kernel) in_kernel
                                                                 → (a process an answer) judge → player

Each arrow to another process gives up rights: confinement says which, and rights how.
fork_server and forked_kernels make those processes, and term/ keeps the marks.
"""

from .validating import validate
from .whole_class import Edits, MarkingJob, grade
