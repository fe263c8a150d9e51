"""The command line and the result line that the Snakemake and Nextflow benchmarks share."""

import argparse

from tests.in_process import report


def chosen_cases(prog, description, cases):
    """The name of each case to run, once for each trial."""
    parser = argparse.ArgumentParser(prog=prog, description=description)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(cases)}; by default all")
    parser.add_argument("--trials", type=int, default=1)
    options = parser.parse_args()
    if unknown := set(options.cases) - set(cases):
        parser.error(f"there is no case {unknown.pop()}")
    return [name for name in options.cases or cases for _ in range(options.trials)]


def run_cases(names, trial):
    """Returns the exit status. `trial` takes a case's name, and says whether its workflow finished."""
    status = 0
    for name in names:
        print(f"{name}: ", end="", flush=True)
        if not trial(name) and name == "guide":
            status = 1
    return status


def show(pool, mode, has_finished, seconds, counts):
    history = report("history", "--state", pool.state)["history"] if mode else []
    print(
        f"{'finished' if has_finished else 'failed'} after {seconds:.0f} s; {counts};"
        f" decisions: {sorted({(each['subject'], each['what']) for each in history})};"
        f" requeued by nodewarden: {pool.log().count('requeued job')}",
        flush=True,
    )
