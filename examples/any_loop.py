"""A budget around any loop, with phases, tokens, and the energy of one block."""

import wattgate


def work() -> int:
    return sum(n * n for n in range(1_000_000))


session = wattgate.Session("5W@1s", out="run", sensor="cpu", watts_per_core="10W")
with session, session.paced():
    for step in range(12):
        with session.phase("rollout"), session.measure() as rollout:
            work()
        session.report(tokens=512, quality=step / 12)
        with session.phase("update"):
            work()
    print(f"the last rollout: {rollout}; the knobs: {session.knobs}")

print(wattgate.analyze("run")["finding"])
