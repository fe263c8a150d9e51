"""Scores nodewarden, beside two simpler strategies, over seeded mixes of faults in fake clouds."""

import argparse
import logging
from collections import Counter

from benchmarks.launches.mixes import HARMS, STRATEGIES, play
from benchmarks.launches.rigs import FAKES, rig

_COLUMNS = (*HARMS, "got an instance", "needed a deletion", "create calls", "calls")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.launches", description=__doc__)
    parser.add_argument("--providers", nargs="+", choices=FAKES, default=list(FAKES))
    parser.add_argument("--strategies", nargs="+", choices=STRATEGIES, default=STRATEGIES)
    parser.add_argument("--seeds", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    print(" | ".join(("provider", "strategy", *_COLUMNS)))
    is_harmed = False
    for provider in options.providers:
        with rig(FAKES[provider]()) as cloud:
            for strategy in options.strategies:
                total = Counter[str]()
                for seed in range(options.first_seed, options.first_seed + options.seeds):
                    total.update(score := play(cloud, strategy, seed))
                    if strategy == "nodewarden" and (harms := [harm for harm in HARMS if score[harm]]):
                        print(f"{provider}, seed {seed}: {', '.join(harms)}", flush=True)
                        is_harmed = True
                print(" | ".join((provider, strategy, *(str(total[name]) for name in _COLUMNS))), flush=True)
                if causes := [f"{name} {n}" for name, n in total.most_common() if name.startswith("failed")]:
                    print(f"  {', '.join(causes)}", flush=True)
    raise SystemExit(is_harmed)


if __name__ == "__main__":
    main()
