"""python -m infra.chaos: play seeds on a private testbed until enough faults have landed."""

import argparse
import itertools
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from infra.testbed import isolation, kubernetes, users
from infra.testbed.campus import Campus, missing

MOST_FAILED_SEEDS = 3


def main() -> str | None:
    """Start a private testbed and run the campaign on it. Return a message that says what failed, or None."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100, help="the least number in all")
    parser.add_argument("--seed", type=int, default=1, help="the first seed")
    parser.add_argument("--each", type=int, default=125, help="the most faults in one run")
    parser.add_argument("--only", nargs="+", default=(), help="only these kinds of fault")
    arguments = parser.parse_args()
    lacking = missing()
    if not kubernetes.is_installed():
        lacking.append("Kubernetes")
    if lacking or not isolation.enter_private():
        cause = ", ".join(lacking) or "a network namespace"
        return f"The testbed lacks {cause}. As root: make testbed-install && infra/testbed/install-long"
    isolation.share_python()
    # These imports start threads, which must begin within the namespace.
    from infra.chaos.campaign import KINDS
    from infra.chaos.service import runtime_table

    if unknown := set(arguments.only) - set(KINDS):
        return f"There is no fault named {unknown.pop()}. There are: {', '.join(KINDS)}"
    campus = Campus(Path(tempfile.mkdtemp(prefix="arno-")), frugal=True)
    os.environ.update(campus.variables | campus.prefect_variables, ARNO_HOME=str(campus.folder / "user"))
    os.environ["HF_HUB_OFFLINE"] = "1"
    try:
        campus.start_prefect(wait=False)
        campus.start()
        kubernetes.start(campus)
        campus.start_prefect()
        (campus.folder / "keys").mkdir()
        site = campus.site.read_text() + kubernetes.target(campus) + runtime_table(campus)
        campus.site.write_text(f'trusted_keys = "{campus.folder}/keys"\n{site}')
        return campaign(campus, arguments)
    finally:
        campus.stop()
        shutil.rmtree(campus.folder, ignore_errors=True)


def campaign(campus: Campus, arguments: argparse.Namespace) -> str | None:
    """Play one round without faults, and then seeds until enough faults have landed or too many seeds have failed.

    Return a message that says what failed, or None if every run gave the result of the undisturbed one.
    """
    from infra.chaos.campaign import Bystanders, Tally, play
    from infra.chaos.library import Library
    from infra.chaos.people import Person
    from infra.chaos.service import Service

    people = [Person.named(campus, name) for name in (users.ADA, users.BEN)]
    began = time.monotonic()
    undisturbed, _ = play(campus, campus.add_project("undisturbed"), seed=0, most=0, people=people[:1])
    print(f"The undisturbed run took {time.monotonic() - began:.0f} s", flush=True)
    tally = Tally()
    failed = []
    service = Service(campus, people[1])
    library = Library(campus, people[0])
    bystanders = Bystanders(library, service)
    try:
        for seed in itertools.count(arguments.seed):
            most = min(arguments.each, arguments.faults - tally.kinds.total())
            project = campus.add_project(f"seed-{seed}")
            try:
                result, _ = play(
                    campus,
                    project,
                    seed,
                    most=most,
                    only=arguments.only,
                    people=people,
                    bystanders=bystanders,
                    tally=tally,
                )
                assert result == undisturbed, f"Seed {seed} gave another result than the undisturbed run."
            except AssertionError as error:  # Go on, since the other seeds may have more to show.
                failed.append(seed)
                print(error, flush=True)
            print(
                f"seed {seed}: {tally.kinds.total()} faults so far, at {time.monotonic() - began:.0f} s; "
                f"{len(failed)} seeds failed; the library had {len(library.troubles)} troubles, "
                f"and the service {len(service.troubles)}",
                flush=True,
            )
            if tally.kinds.total() >= arguments.faults or len(failed) == MOST_FAILED_SEEDS:
                break
    finally:
        library.close()
        service.close()
        print(f"{tally.kinds.total()} faults in {(time.monotonic() - began) / 60:.0f} minutes: {dict(tally.kinds)}")
        places = (f"{step} on {target} {count}" for (target, step), count in sorted(tally.places.items()))
        print("Under way:", ", ".join(places))
        print(f"{library.searches} searches, {len(library.withdrawn)} withdrawals, {len(library.troubles)} troubles")
        print(f"The service's answers: {dict(service.answers)}, and {len(service.troubles)} troubles")
    if failed:
        return f"The seeds {failed} failed."
    print("Each run gave the undisturbed result.")
    if service.troubles:
        return "The service did not hold."
    return "The library did not hold." if library.troubles else None


sys.exit(main())
