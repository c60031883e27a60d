"""The observers of the interpreter's accesses: each finds one kind of thing."""

from .costs import BANK_BYTES, BANKS, SECTOR, bank_conflicts, bank_wavefronts, distinct
from .counters import COUNTERS, Counters
from .footprints import Footprints
from .log import Log
from .observer import Observer
from .ordering import SITE_BITS
from .races import Races
from .slowness import advice
from .undo import Undo
from .unwritten import Unwritten
