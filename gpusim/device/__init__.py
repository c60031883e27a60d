"""The simulated device: its memory, its work, its streams and events, and the listeners that hear of them.

work, blas/         what it can be asked to do
device              does that, with staging for arrays that are elsewhere
execution, studies  one launch, and the many that a program makes
queues, ledger      what is sure to have finished before what
graphs, capture     work that is written down, to be launched later
signals             a host that works beside a kernel
host_functions      when the host's functions in a stream are called
outputs             whether kernels' results are whole, and are read
libraries           which findings in Thrust and CUB are the user's
repeats             skips work whose result is known
durations, clock    what work would take on a card, and the events' times that come from that
listener            how anything else hears of the work. The estimator and the sanitizer are two
"""

from .blas import BlasCall
from .capture import RELAXED
from .device import DEVICE, Device
from .estimator import STREAMS, Estimator
from .graphs import Executable, Graph, Node
from .libraries import named_for_the_user
from .listener import Listener, Proceed, announce, listeners, listening, report
from .queues import Event, Operation, Place, Stream, StreamAccess
from .reports import Reports, in_words, too_long
from .sanitizer import Sanitizer
from .staging import not_contiguous, staged
from .work import STAGED_COPY, Copy, Direction, Launch, LibraryCall, Work, launch_of
