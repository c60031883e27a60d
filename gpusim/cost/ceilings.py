"""From what a launch asks of each part of a card to a time."""

from .cards import Card, Room
from .demands import Demands, ceiling_of

SHARPNESS = 3  # of the blend of ceilings that are close: two equal ones take 2^(1/3) of the time of one
LONE_SM = 2  # with L2 to itself, an SM gets this many times its share


def ceilings_of(demands: Demands, card: Card, room: Room, blocks: int) -> tuple[dict[str, float], float]:
    """The cycles that each limit alone would need, and those of the launch."""
    full, rest = divmod(blocks, card.sms * room.blocks)
    life = sum(demands.waits.values()) + card.block_turnover_cycles
    waves = [(full, card.sms * room.blocks), (1, rest)]
    ceilings, total = dict[str, float](), 0.0
    waves = [wave for wave in waves if wave[0] and wave[1]]
    for number, (count, size) in enumerate(waves, 1):
        extra = (demands.unevenness - 1) / count * (number == len(waves))  # somebody gets the longest block
        on_an_sm = -(-size // card.sms) + extra
        limits: dict[str, float] = {}
        for part, lines in demands.of_an_sm.items():
            cycles = sum(lines.values()) / blocks * on_an_sm
            limits[ceiling_of(part)] = max(limits.get(ceiling_of(part), 0), cycles)
        limits["L2"] = limits.get("L2", 0) * max(1 / LONE_SM, size / card.sms / on_an_sm)
        limits |= {name: sum(lines.values()) / blocks * size for name, lines in demands.of_the_card.items()}
        limits["latency"] = life * (1 + extra)
        blend = sum(cycles**SHARPNESS for cycles in limits.values()) ** (1 / SHARPNESS)
        limits["block starts"] = card.block_start_cycles * size / card.sms  # at a steady pace, so it blends with none
        total += count * max(blend, limits["block starts"])
        for name, cycles in limits.items():
            ceilings[name] = ceilings.get(name, 0) + count * cycles
    return ceilings, total
