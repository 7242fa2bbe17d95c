"""`pool.trajectories`: train the rankers of guidance, and see what each producer's runs were worth."""

from collections import defaultdict
from statistics import fmean

from inms.errors import InputError
from inms.ledger.state import read_state
from inms.limits import checked_name
from inms.parts import Parts
from inms.trajectories.ranking import Learned
from inms.trajectories.results import Contribution, RankerReport
from inms.trajectories.steps import Step, Trajectory
from inms.types import Record


class Trajectories:
    """A `domain` here is that of the agents who ask for guidance."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._store = parts.guiding.store

    def train(self, domain: str = "general") -> RankerReport:
        """Fit the three rankers to the labels so far, and put the best in use. Needs the extra `rankers`."""
        self._parts.guiding.ranking.train(checked_name(domain, "domain"))
        return self.status(domain)

    def status(self, domain: str = "general") -> RankerReport:
        return self._learned(checked_name(domain, "domain")).report

    def attribution(self, domain: str | None = None) -> list[Contribution]:
        """Every producer with a shared run, the most used first."""
        domains = self._store.domains() if domain is None else [checked_name(domain, "domain")]
        evidence = [self._learned(name).evidence for name in domains]
        consumers: dict[str, dict[str, int]] = defaultdict(dict)
        for author, consumer, count in self._store.uses(domain):
            consumers[author][consumer] = count
        runs, found = self._store.run_counts(domain), []
        for author in {*runs, *consumers, *(author for each in evidence for author in each.lifts)}:
            lifts = [lift for each in evidence for lift in each.lifts.get(author, ())]
            contribution = Contribution(
                author=author,
                runs=runs.get(author, 0),
                uses=sum(consumers[author].values()),
                consumers=consumers[author],
                lift=fmean(lifts) if lifts else None,
                measured=len(lifts),
                doubted=any(author in each.doubted for each in evidence),
            )
            found.append(contribution)
        return sorted(found, key=lambda each: (-each.uses, each.author))

    def steps(self, run: Record | str) -> list[Step]:
        """All the steps of a stored run, given its record or its id."""
        record = run if isinstance(run, Record) else self._parts.catalogue.record(checked_name(run, "id"))
        if record is None or record.kind != "trajectory":
            named = record.id if record else run
            raise InputError(f"The pool has no trajectory {named!r}. Pass the id of a guidance or a verdict.")
        return list(Trajectory.from_json(record.answer).steps)

    def _learned(self, domain: str) -> Learned:
        return self._parts.guiding.ranking.of(domain, read_state(self._parts.database))
