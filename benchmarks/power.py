"""A power study of pooled fits on two cores, as a share of the ten minutes that it may take."""

from collections.abc import Iterator
from functools import partial

from harness import Result, cores, main, timed
from look_alikes import TYPICAL

import fastproto as fp


def run(quick: bool) -> Iterator[Result]:
    subjects, rounds = ([4, 6], 2) if quick else ([20, 40], 200)
    options = {"blocks": 38, "effect": {"log_r": 0.5}, "params": TYPICAL, "seed": 1}
    fp.design(fp.Prototype(), subjects=4, n=2, workers=1, **options)  # compiles
    with cores(2):
        seconds, study = timed(
            partial(fp.design, fp.Prototype(), subjects=subjects, n=rounds, workers=2, **options)
        )
    passed = (study.rounds()["status"] == "ok").mean()
    name = f"power of {subjects[0]} and {subjects[1]} x 304, {rounds} rounds each / 10 minutes"
    yield Result(name, [seconds / 600], "< 1", f"{seconds:.0f} s; {passed:.1%} pass the gate")


if __name__ == "__main__":
    main(run)
