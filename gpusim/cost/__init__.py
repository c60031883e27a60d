"""The cost model: from a sample of a launch and its machine code to a time on a named card."""

from .cards import Card, room_for
from .launch_time import LaunchEstimate, Setting, estimate_launch
from .machine_code import NotForThisCard, assemble
from .rows import card_named, cards_folder, own_cards_folder, plain_name, save_card
from .steps import Step, copy_step, device_copy_step, fill_step, product_step
from .tiling import TILING_COLUMNS, Gemm, GemmKernel, Tile, Tiling, fewest_partials, partials_used, tilings
