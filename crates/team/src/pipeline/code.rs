//! The code of a run: what each step starts from, and the one branch that all of it ends up on.

use amp_mesh_mailbox::{Outcome, Transaction};
use amp_mesh_protocol::{MessageId, Result, Timestamp};
use amp_mesh_tasks::book::Book;
use amp_mesh_tasks::task::worker::{self, Report};
use amp_mesh_tasks::task::{Cause, Start, Work};

use super::{RUNS, Run, Stage, Step};
use crate::code::continued;

/// The latest change that each step has made, and when it ended. It outlasts a failure of the step.
pub(super) const WORKS: Book<(Timestamp, Work)> = Book::named("team/run/work");

/// The result of a run repeats this many of its steps' remarks.
const REMARKS: usize = 20;

/// The work of a run that has ended, which is to be merged and put on the run's branch.
#[derive(Clone, Debug)]
pub struct Gathering {
    pub run: MessageId,
    /// The first of the runs that continue each other, after which the branch is named.
    pub root: MessageId,
    pub code: Start,
    /// The branches of its steps.
    pub branches: Vec<String>,
}

pub struct Gathered {
    pub work: Work,
    /// The conflicts that nobody has resolved, in a sentence.
    pub conflicts: Option<String>,
}

impl Run {
    /// The changes that these steps of the current stage have made, oldest first.
    fn works(&self, store: &Transaction, steps: impl Iterator<Item = usize>) -> Outcome<Vec<Work>> {
        let mut works = Vec::new();
        for number in steps {
            works.extend(WORKS.get(store, self.step(number))?);
        }
        works.sort_by_key(|(at, _)| *at);
        Ok(works.into_iter().map(|(_, work)| work).collect())
    }

    /// The run's code with the work of `steps`, or of all the stage's. Each round of a review builds on
    /// the one before, as does each step in a shared checkout, so there the last has it all.
    pub(super) fn code_with(
        &self,
        store: &Transaction,
        stage: &Stage<Step>,
        step: Option<usize>,
    ) -> Outcome<Option<Start>> {
        let is_review = matches!(stage, Stage::Review { .. });
        let steps = step.filter(|_| !is_review).map_or(0..self.widths[self.stage], |it| it..it + 1);
        let mut works = self.works(store, steps)?;
        let Some(last) = works.last().cloned() else { return Ok(self.code.clone()) };
        let last_shared = works.iter().rfind(|it| it.branch.is_none()).cloned();
        works.retain(|it| {
            if is_review {
                *it == last
            } else {
                it.branch.is_some() || last_shared.as_ref() == Some(it)
            }
        });
        Ok(continued(self.code.clone(), &last).map(|code| code.after(&works)))
    }

    /// Makes `code` the run's, once a stage has ended.
    pub(super) fn take_code(&mut self, store: &Transaction, code: Option<Start>) -> Outcome<()> {
        for work in self.works(store, 0..self.widths[self.stage])? {
            self.branches.extend(work.branch.clone());
            self.remarks.extend(
                work.remark.as_deref().map(Into::into).filter(|_| self.remarks.len() < REMARKS),
            );
            self.last_work = Some(work);
        }
        self.code = code;
        Ok(())
    }

    /// `None` if no step has changed anything on a branch.
    pub(super) fn gathering(&self) -> Option<Gathering> {
        let code =
            self.code.clone().filter(|it| it.needs_checkout() && self.last_work.is_some())?;
        Some(Gathering { run: self.id, root: self.root, code, branches: self.branches.clone() })
    }

    /// Ends the run's task with the result that it has come to.
    pub(super) fn conclude(
        mut self,
        store: &mut Transaction,
        gathered: Option<Result<Gathered>>,
    ) -> Outcome<()> {
        let (mut cause, mut text) =
            self.outcome.take().unwrap_or((Cause::Cancelled, String::new()));
        let base = self.code.as_ref().map(|it| it.since.clone());
        let mut work = self.last_work.clone().map(|it| Work { base, ..it }).unwrap_or_default();
        for remark in &self.remarks {
            text.extend((!text.contains(remark)).then(|| format!("\n\n{remark}")));
        }
        match gathered {
            Some(Ok(Gathered { work: merged, conflicts })) => {
                work = Work { done_by: work.done_by, ..merged };
                text +=
                    &format!("\n\n(on the branch {})", work.branch.as_deref().unwrap_or_default());
                if let Some(conflicts) = conflicts {
                    (cause, text) = (Cause::GaveUp, format!("{conflicts}\n\n{text}"));
                }
            }
            Some(Err(error)) => {
                let (error, branches) = (error.with_hint(), self.branches.join(", "));
                cause = Cause::GaveUp;
                text = format!(
                    "The work could not be put on one branch, and is on {branches}: {error}\n\n{text}"
                );
                work = Work::default();
            }
            None => {}
        }
        worker::pass_on(store, self.id, Report { work, ..Report::new(cause, text) })?;
        self.close(store)
    }
}

/// Records that the team service has put a run's work on its branch, or could not.
pub fn gathered(
    store: &mut Transaction,
    run: MessageId,
    gathered: Result<Gathered>,
) -> Outcome<()> {
    RUNS.get(store, run)?.map_or(Ok(()), |run| run.conclude(store, Some(gathered)))
}
