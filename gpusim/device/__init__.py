"""The simulator as a program sees it: a named card, with streams that keep their order and events that keep time.

queues    what is sure to have finished before what, and when on the card's clock
backend   launches, copies and cuBLAS calls, which are done at once and then put in those queues
blas      what one of the last touches
repeats   skips work whose result is known
times     the estimates behind that clock
garbage   holds back a read of unwritten memory until its result reaches the host
"""

from .description import ATTRIBUTES, PROPERTIES
from .device import ProgramCard
from .queues import Event, Operation, Place, Stream, Touch
from .reports import IN_NUMBA, Reports, too_long
