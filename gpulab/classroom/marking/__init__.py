"""`gpulab grade`.

whole_class → (a process a student) student → notebook → (the student's kernel) taping
                                            → (a process an attempt) judge → replay
"""

from .whole_class import grade

__all__ = ["grade"]
