"""A term's marks, and what is made of them.

record (every attempt, as it was found) + course_file + people + dates → term → results → gradebook
"""

from .dates import Arrival, moment
from .people import Person
from .record import Attempt, Listed, alone_in
from .term import Term
