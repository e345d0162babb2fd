"""The batch protocol: plan, run, commit, publish, acknowledge. The next run finishes one that died on the way."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from datetime import date
from typing import NamedTuple

from levada.base import storage
from levada.base.errors import Conflict, Failure
from levada.config.spec import PipelineSpec
from levada.engine.flow import Flow
from levada.engine.privacy import discreet
from levada.engine.side import publish_side_rows, side_tables
from levada.engine.state import Outcome, Plan, State
from levada.kit.batch import Batch
from levada.kit.components import Delivery
from levada.kit.events import Progress, Reached
from levada.kit.job import UNFINISHED, Job
from levada.kit.rows import Chunks
from levada.kit.summary import Summary
from levada.kit.target import NO_COMMIT, Commit, Json

_ATTEMPTS = 8
_PATIENCE = 600


class Position(NamedTuple):
    """How far the pipeline has come, by the sink's own word."""

    last: Commit
    outcome: Outcome | None
    undone: list[int]
    memory: Json


def discard_unfinished(spec: PipelineSpec, job: Job) -> None:
    """For when all stages have ended well. If another run has begun since, that one does it."""
    with suppress(Failure, OSError):
        home = State(spec.sink.open(job).state, job.name).folder
        if (home / UNFINISHED).exists():
            with storage.lock(home / "lock", 0, lambda: None):
                shutil.rmtree(home / UNFINISHED)


class Protocol:
    def __init__(self, spec: PipelineSpec, job: Job, summary: Summary, private: bool = False) -> None:
        """`private` says that a later stage is to anonymise the rows."""
        assert spec.source
        self._private = private
        self._spec, self._source, self._summary = spec, spec.source, summary
        self._target = spec.sink.open(job)
        self.state = State(self._target.state, job.name)
        written = [*self._target.paths, *side_tables(spec, self._target, job).values(), job.state]
        self._job = replace(job, own_paths=job.own_paths.union(written), home=self.state.folder)

    def run(self) -> None:
        """Finishes what an earlier run left, then loads what the source has."""
        job = self._job
        # The commit point alone keeps the rows right. Taking turns spares the work, and keeps file moves simple.
        with storage.lock(self.state.folder / "lock", _PATIENCE, lambda: job.notice("waiting for another run to end")):
            place, resumed = self._source.place(job), False
            position = self._position()
            if position.outcome and self.state.plan(Commit(position.last.number - 1, position.outcome.previous)):
                job.notice(f"finishing batch {position.last.number}, which an earlier run committed")
                self._finish(position.last, position.outcome)
                resumed = position.outcome.plan.place == place
            if plan := self._unfinished(position, place):
                job.notice(f"running batch {position.last.number + 1} again, which an earlier run did not commit")
                self._load(position, plan)
                position, resumed = self._position(), plan.place == place
            if covers := self._source.plan(job, position.memory, patient=not resumed):
                plan = Plan(covers, place, job.date.isoformat(), dict(job.overrides))
                self._load(position, self.state.propose(position.last, plan))

    def rehearse(self, through: Callable[[Flow, Chunks], object]) -> None:
        """Hands `through` the steps and the rows of each batch that a run would load. Nothing is changed."""
        self.state.read_only = True
        position = self._position()
        memory = dict(position.memory)
        for number, (covers, job) in enumerate(self._foreseen(position.last, memory), position.last.number + 1):
            flow, delivery = self._open(batch := Batch(job, number), covers, memory)
            with discreet("the source") if flow.source_scope.private else nullcontext():
                through(flow, delivery.chunks)
            memory |= delivery.memory | batch.learned

    def _foreseen(self, last: Commit, memory: Json) -> Iterator[tuple[Json, Job]]:
        """A plan that an earlier run left for another place comes first. One for this place is planned anew."""
        plan = self.state.plan(last)
        if plan and plan.place != self._source.place(self._job):
            yield plan.covers, self._as_planned(plan)
        if covers := self._source.plan(self._job, memory, patient=False):
            yield covers, self._job

    def _open(self, batch: Batch, covers: Json, memory: Json) -> tuple[Flow, Delivery]:
        batch.memory, batch.incremental = memory, self._source.incremental
        target = self._target if self._spec.checks_sink else None
        flow = Flow(self._spec.steps, batch, target, self._spec.sink.merge_key(), self._private)
        with discreet("the source") if flow.source_scope.private else nullcontext():
            return flow, self._source.read(covers, memory, flow.source_scope)

    def _position(self) -> Position:
        last = self._target.snapshot()
        if (outcome := self.state.outcome(last)) is None:
            if last != NO_COMMIT and self._source.incremental:
                raise self.state.lost(last)
            return Position(last, None, [], {})
        holds = dict.fromkeys(outcome.undone, False) | self._target.restored(outcome.sink)
        undone = sorted(number for number, is_held in holds.items() if not is_held)
        if undone != outcome.undone and self._source.incremental:
            self._job.notice("the sink was restored; what it no longer holds is loaded again, if the source has it")
        return Position(last, outcome, undone, self.state.memory(last, undone))

    def _unfinished(self, position: Position, place: str) -> Plan | None:
        plan = self.state.plan(position.last)
        if plan is None:
            return None
        was_moved = self._source.place(self._as_planned(plan)) != plan.place  # the pipeline has been edited since
        # A run that reads the same place takes over from a full load, and from a failed plan, whose parameters or
        # files may be why it failed. Only another day's rows must still get their own date.
        alike = plan.date == self._job.date.isoformat() or plan.overrides != self._job.overrides
        if was_moved or (plan.place == place and (not self._source.incremental or (plan.failed and alike))):
            self._source.release(plan.covers, self._as_planned(plan))
            self.state.close(position.last)
            return None
        return plan

    def _as_planned(self, plan: Plan) -> Job:
        return replace(self._job, date=date.fromisoformat(plan.date), overrides=plan.overrides)

    def _load(self, position: Position, plan: Plan) -> None:
        self._job.emit(Reached("planned", position.last.number + 1))
        for tries_left in reversed(range(_ATTEMPTS)):
            commit = Commit(position.last.number + 1, int.from_bytes(os.urandom(8)) >> 1 | 1)
            try:
                outcome = self._stage(position, plan, commit)
            except (Exception, KeyboardInterrupt):
                self._give_up(position, plan)
                raise
            self._job.emit(Reached("staged", commit.number))
            try:
                self._target.commit(commit)
                break
            except Conflict:
                # Only now is it certain that the attempt has lost; after any other error its files must stay.
                self._target.discard()
                if (now := self._position()).last != position.last:
                    raise Failure("another run of this pipeline has committed the same batch; run again") from None
                if not tries_left:
                    raise
                position = now
        self._job.emit(Reached("committed", commit.number))
        self._finish(commit, outcome)

    def _stage(self, position: Position, plan: Plan, commit: Commit) -> Outcome:
        batch = Batch(self._as_planned(plan), *commit)
        flow, delivery = self._open(batch, plan.covers, position.memory)
        with discreet("the sink") if flow.sink_scope.private else nullcontext():
            receipt = self._target.stage(self._reported(flow.run(delivery.chunks)), flow.sink_scope)
        flow.account()
        self._judge(batch.tally)
        if position.outcome is None and self._source.incremental and not self._spec.independent:
            self._check_is_not_renamed(delivery.memory)
        batch.tally.batches = [commit.number]
        outcome = Outcome(
            previous=position.last.attempt,
            life=position.outcome.life if position.outcome else commit.attempt,
            plan=replace(plan, covers={}),
            source=delivery.receipt,
            sink=receipt,
            memory=delivery.memory | batch.learned,
            summary=batch.tally.as_dict(),
            undone=position.undone,
        )
        self.state.stage(commit, outcome, {"rejects": batch.rejects, "duplicates": batch.duplicates})
        return outcome

    def _reported(self, chunks: Chunks) -> Chunks:
        count = 0
        for rows in chunks:
            self._job.emit(Progress("writing", count := count + rows.num_rows, None))
            yield rows

    def _judge(self, tally: Summary) -> None:
        limits = self._spec.rejects
        if limits.max is not None and tally.rejected_share > limits.max:
            count = f"{tally.rejected:,} of {tally.read:,} rows were rejected"
            raise Failure(
                f"{count}, which is above `rejects.max` of {limits.max * 100:g}%: {'; '.join(tally.main_reasons())}"
            )
        if self._spec.sink.effect() == "overwrite" and tally.rejected and not tally.written:
            raise Failure(f"every row was rejected, so the sink is left as it is: {'; '.join(tally.main_reasons())}")
        tally.judge(limits.allow)

    def _check_is_not_renamed(self, memory: Json) -> None:
        for other in self.state.others():
            if shared := next(
                filter(None, (self._source.overlap(memory, theirs) for theirs in other.memories())), None
            ):
                raise Failure(
                    f"the pipeline `{other.name}` has already loaded {shared} into this sink. If this is that one, "
                    f"say `name: {other.name}`. If it is another that should load it too, say `independent: true`"
                )

    def _give_up(self, position: Position, plan: Plan) -> None:
        with suppress(OSError):  # the first error is the one to report, and the next run copes without this
            self._target.discard()
            self._source.release(plan.covers, self._as_planned(plan))
            self.state.revise(position.last, replace(plan, failed=True))

    def _finish(self, commit: Commit, outcome: Outcome) -> None:
        job = self._as_planned(outcome.plan)
        try:
            self._target.publish(outcome.sink)
            publish_side_rows(self._spec, self._target, self.state, commit, outcome, job)
            job.emit(Reached("published", commit.number))
            self._source.acknowledge(outcome.source, job)
        except (OSError, Failure) as error:
            raise Failure(
                f"batch {commit.number} is committed but not finished; the next run finishes it: {error}"
            ) from error
        job.emit(Reached("acknowledged", commit.number))
        self.state.sweep(commit)
        self.state.close(Commit(commit.number - 1, outcome.previous))
        self._summary.add(Summary(**outcome.summary))
