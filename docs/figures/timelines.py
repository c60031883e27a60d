"""What happens when, and who waits for it: lessons 14, 15 and 17. These are sketches, and show no measured time."""

from sheet import MINT, Sheet

from gpulab.plots.canvas import ORANGE, PALE, SKY, YELLOW


def double_buffering() -> None:
    sheet, load, work = Sheet(36, 12.6), 4, 5
    for top, title in [(0.7, "stash at once"), (6.3, "stash after multiplying")]:
        sheet.text(0.4, top, title, 11, "left")
        sheet.text(4.7, top + 1.7, "memory", 9, "right")
        sheet.text(4.7, top + 3.3, "a thread", 9, "right")
    for step in range(3):
        start = 5 + step * (load + 1 + work)
        sheet.box(start, 1.7, load, 1.4, SKY, f"fetch {step}")
        sheet.box(start, 3.3, load, 1.4, PALE, "waits")
        sheet.box(start + load, 3.3, 1, 1.4, MINT, "S")
        sheet.box(start + load + 1, 3.3, work, 1.4, ORANGE, f"multiply {step}")
        start = 5 + load + step * (1 + work)
        sheet.box(start - work if step else 5, 7.3, load, 1.4, SKY, f"fetch {step}")
        sheet.box(start, 8.9, 1, 1.4, MINT, "S")
        sheet.box(start + 1, 8.9, work, 1.4, ORANGE, f"multiply {step}")
    sheet.box(5, 8.9, load, 1.4, PALE, "waits")
    sheet.arrow((5, 11.2), (35, 11.2))
    sheet.text(20, 11.9, "time (a sketch). S is the stash, from registers to shared memory.", 9)
    sheet.save("14-register-tiling/double-buffering")


def groups() -> None:
    sheet = Sheet(34, 10.4)
    for stage in range(3):
        sheet.text(3.7, 3 + 2 * stage, f"stage {stage}", 9, "right")
    for step in range(-1, 5):
        left = 9 + 5 * step
        sheet.text(left + 2.4, 1.1, f"step {step}" if step >= 0 else "before", 10)
        for group in range(max(step, 0), step + 3):
            is_new = group == step + 2 or step < 0
            colour, verb = (ORANGE, "multiply") if group == step else (YELLOW, "start") if is_new else (SKY, "landing")
            sheet.box(left, 2.1 + 2 * (group % 3), 4.8, 1.8, colour, f"{verb} {group}")
    sheet.text(19, 9.2, "Group g holds the tiles of step g, and lands in stage g % 3.")
    sheet.save("15-tensor-cores/groups")


def carriers() -> None:
    sheet = Sheet(36, 13)
    places = [(4, PALE, "global\nmemory"), (13.5, SKY, "shared\nmemory"), (31.5, ORANGE, "tensor\ncores")]
    by_threads, direct = (8, 13.5, "cp.async, by\nevery thread\n"), (17.5, 31.5, "wgmma")
    routes = {
        "mma": [by_threads, (17.5, 22.5, "ldmatrix"), (26.5, 31.5, "mma.sync")],
        "wgmma": [by_threads, direct],
        "tma": [(8, 13.5, "TMA, ordered\nby one thread\n"), direct],
    }
    sheet.box(22.5, 1.4, 4, 2.2, YELLOW, "registers")
    for line, (rung, legs) in enumerate(routes.items()):
        top = 1.4 + 4 * line
        sheet.text(0.4, top + 1.1, rung, 11, "left")
        for left, colour, name in places:
            sheet.box(left, top, 4, 2.2, colour, name)
        for start, end, carrier in legs:
            sheet.arrow((start, top + 1.1), (end, top + 1.1))
            sheet.text((start + end) / 2, top + 0.5, carrier, 8)
    sheet.save("17-beating-cublas/carriers")


def barrier_round() -> None:
    sheet = Sheet(36, 9.6)
    events = [
        ("init(1)", 1, 0),
        ("a thread arrives,\nexpecting 2 squares", 0, 16384),
        ("one square\nlands", 0, 8192),
        ("the other lands:\nround 0 ends", 0, 0),
        ("round 1\nbegins at once", 1, 0),
    ]
    for line, name in enumerate(["arrivals to come", "bytes to come", "wait for round 0"]):
        sheet.text(5.7, 3.9 + 2.1 * line, name, 9, "right")
    for column, (event, arrivals, due) in enumerate(events):
        sheet.text(9 + 5.9 * column, 1.5, event, 9)
        for line, count in enumerate((arrivals, due)):
            sheet.box(6.1 + 5.9 * column, 3 + 2.1 * line, 5.8, 1.8, SKY if count else PALE, f"{count:,}")
    sheet.box(6.1, 7.2, 17.6, 1.8, PALE, "waits")
    sheet.box(23.8, 7.2, 11.7, 1.8, MINT, "returns")
    sheet.save("17-beating-cublas/barrier-round")


def producer_and_consumers() -> None:
    sheet = Sheet(34, 13)
    states = [(ORANGE, "step 4: in use"), (MINT, "step 5: full"), (SKY, "step 6: landing"), (PALE, "empty")]
    for stage, (colour, state) in enumerate(states):
        sheet.box(12.5, 1.6 + 2.4 * stage, 9, 2.2, colour, f"stage {stage}\n{state}")
    sheet.text(17, 0.7, "the ring, in shared memory", 11)
    sheet.box(0.5, 7.4, 8, 4.6, YELLOW, "producer\nwaits for an empty\nstage, and orders\nstep 7")
    sheet.arrow((8.5, 9.9), (12.5, 9.9))
    for consumer in range(2):
        top = 0.6 + 5.2 * consumer
        sheet.box(25.5, top, 8, 4.6, YELLOW, f"consumer {consumer}\nwaits for a full stage,\nand multiplies")
        sheet.arrow((21.5, 2.7), (25.5, top + 2.1))
    sheet.text(17, 12, "After stage 3 comes stage 0 again.", 9)
    sheet.save("17-beating-cublas/ring")


def draw() -> None:
    double_buffering()
    groups()
    carriers()
    barrier_round()
    producer_and_consumers()
