//! Flows: jobs that are made at the times of a calendar, if a script agrees.

mod calendar;
pub mod cao;
mod flow;
mod streak;
mod template;
mod timer;

use amp_mesh_mailbox::{Draft, Outcome, Relayed, Transaction};
use amp_mesh_protocol::marks::Relay;
use amp_mesh_protocol::{
    Content, Envelope, Error, Kind, MessageId, Name, Origin, Party, Priority, Project, Result,
    Timestamp, err, limits,
};
use amp_mesh_tasks::book::Book;
use amp_mesh_tasks::task::Cause;
use amp_mesh_tasks::task::worker::Report;
use serde::{Deserialize, Serialize};

pub use self::calendar::Calendar;
pub use self::flow::{Check, Flow, Preparation, Script};
use self::streak::Streak;
pub use self::template::Variables;
use self::timer::Tick;
pub use self::timer::{Missed, Overlap, Timer};
use crate::job::{Job, Requester, Words};
use crate::{Context, Declaration, project};

const SCHEDULES: Book<Schedule> = Book::named("team/schedule");

/// What came of a script: its variables, `None` if it said not to run, or its failure.
pub type Checked = Result<Option<Variables>>;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// Adds a schedule, replacing any of the same name.
    Add(Box<Flow>),
    Remove(Name),
    Switch(Name, bool),
    /// Starts a run as if the schedule's time had come.
    Run(Name),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Schedule {
    pub flow: Flow,
    /// The mailbox that gets the results.
    pub owner: Party,
    /// The team file that it comes from.
    pub source: Option<String>,
    pub timer: Timer,
    /// The job of the run that goes on, and whether its script has yet to agree.
    pub run: Option<(MessageId, bool)>,
    /// When the schedule was last due, and what came of that.
    pub last: Option<(Timestamp, String)>,
    /// The owner has been told that runs cannot start.
    complained: bool,
    #[serde(default)]
    streak: Streak,
    /// The schedule was turned off as a loop, and the person has not been told yet.
    #[serde(default)]
    owes_alert: bool,
}

fn id(name: &Name) -> MessageId {
    MessageId::derived(name)
}

pub(super) fn list(store: &Transaction) -> Outcome<Vec<Schedule>> {
    let mut all = SCHEDULES.all(store)?;
    all.sort_by(|a, b| a.flow.name.cmp(&b.flow.name));
    Ok(all)
}

pub(super) fn change(store: &mut Transaction, request: &Envelope, change: Change) -> Outcome<()> {
    let asker = &request.from;
    let name = match &change {
        Change::Add(flow) => flow.name.clone(),
        Change::Remove(name) | Change::Switch(name, _) | Change::Run(name) => name.clone(),
    };
    let (known, is_person) = (SCHEDULES.get(store, id(&name))?, asker.address.name.is_me());
    let refuse = |error: Error, hint| Err(error.hint(hint).into());
    match (change, known) {
        (_, Some(Schedule { owner, .. })) if owner.key != asker.key && !is_person => {
            let error =
                err!(NotAllowed, "the schedule \"{name}\" belongs to \"{}\"", owner.address);
            refuse(error, "choose another name, or ask the person")
        }
        (Change::Add(flow), _) if flow.preparation().is_some() && !is_person => refuse(
            err!(NotAllowed, "only the person can schedule a script or a report"),
            "ask them",
        ),
        // The schedule's runs would not be marked as external text.
        (Change::Add(_), _) if request.origin == Origin::External => {
            refuse(err!(NotAllowed, "nobody outside the bus can add a schedule"), "ask the person")
        }
        (Change::Add(flow), _) => add(store, *flow, asker, None, request.task_depth()),
        (_, None) => {
            let error = err!(UnknownAddress, "no schedule is named \"{name}\"");
            refuse(error, "`amp schedule ls` lists them")
        }
        (Change::Remove(_), Some(_)) => SCHEDULES.remove(store, id(&name)),
        (Change::Switch(_, on), Some(mut schedule)) => {
            let next = schedule.timer.next.or(schedule.flow.calendar.after(store.now()));
            schedule.timer = Timer { next: next.filter(|_| on), owed: false };
            if on && is_person {
                schedule.streak = Streak::default();
            }
            schedule.save(store)
        }
        (Change::Run(_), Some(mut schedule)) => {
            (schedule.timer.owed, schedule.complained) = (true, false);
            schedule.save(store)
        }
    }
}

/// Adds or replaces a schedule. A missed run is still owed, unless the calendar has changed.
fn add(
    store: &mut Transaction,
    flow: Flow,
    owner: &Party,
    source: Option<&str>,
    depth: Option<u32>,
) -> Outcome<()> {
    let known = SCHEDULES.get(store, id(&flow.name))?;
    SCHEDULES.check_room(store, known.is_none().into(), limits::TEAM_ENTRIES, "schedules")?;
    let mut timer = Timer { next: flow.calendar.after(store.now()), owed: false };
    let (mut run, mut last, mut streak) = (None, None, Streak::default());
    if let Some(known) = known {
        (run, last, streak) = (known.run, known.last, known.streak);
        timer = if known.flow.calendar == flow.calendar { known.timer } else { timer };
    }
    let (owner, source) = (owner.clone(), source.map(Into::into));
    let streak = streak.added_at(depth);
    let (complained, owes_alert) = (false, false);
    Schedule { flow, owner, source, timer, run, last, complained, streak, owes_alert }.save(store)
}

pub(super) fn declare(store: &mut Transaction, owner: &Party, wish: &Declaration) -> Outcome<()> {
    let Declaration { source, flows, .. } = wish;
    for Schedule { flow, source: file, .. } in list(store)? {
        if file.as_ref() == Some(source) && flows.iter().all(|it| it.name != flow.name) {
            SCHEDULES.remove(store, id(&flow.name))?;
        }
    }
    flows.iter().try_for_each(|flow| add(store, flow.clone(), owner, Some(source), None))
}

pub(super) fn advance(cx: &mut Context) -> Outcome<()> {
    SCHEDULES.all(cx.store)?.into_iter().try_for_each(|it| cx.isolated(|cx| advance_one(cx, it)))
}

fn advance_one(cx: &mut Context, mut schedule: Schedule) -> Outcome<()> {
    let (now, is_down) = (cx.store.now(), project::is_down(cx.store, schedule.project().as_ref())?);
    let Schedule { flow, owner, timer, run, owes_alert, .. } = &mut schedule;
    let script = flow.script.as_ref().map(|it| it.caller_setup);
    cx.agenda.keep.extend(flow.target.caller_setup().into_iter().chain(script));
    // The owner was removed, so nobody would get the results.
    if cx.world.party(owner).is_none() {
        return SCHEDULES.remove(cx.store, id(&flow.name));
    }
    if std::mem::take(owes_alert) {
        let (name, owner) = (&flow.name, &owner.address);
        let text = format!(
            "The schedule {name} of {owner} is turned off, since it ran again and again and its last \
             run came to nothing. `amp schedule ls` shows how that ended, and `amp schedule enable \
             {name}` turns it on."
        );
        return cx.alert(text).and_then(|()| schedule.save(cx.store));
    }
    if is_down || cx.store.standstill().is_some() {
        return Ok(());
    }
    let before = *timer;
    let tick = timer.poll(&flow.calendar, flow.missed, flow.overlap, run.is_some(), now);
    timer.next.map(|next| cx.is_due(next));
    match tick {
        Some(Tick::Run) => schedule.run = Some((MessageId::random(), true)),
        Some(Tick::Missed) => schedule.last = Some((now, "skipped: it was missed".into())),
        Some(Tick::Overlapped) => schedule.last = Some((now, "skipped: a run went on".into())),
        None => {}
    }
    if tick.is_some() || schedule.timer != before {
        schedule.save(cx.store)?;
    }
    match (schedule.run, schedule.flow.preparation()) {
        (Some((run, true)), Some(preparation)) => {
            cx.agenda.check.push(Check { flow: schedule.flow.name, run, preparation })
        }
        (Some((run, true)), None) => schedule.begin(cx.store, run, Ok(Some(Variables::new())))?,
        _ => {}
    }
    Ok(())
}

/// Starts the run that waited for the script, if the script agrees.
pub fn checked(store: &mut Transaction, check: &Check, output: Checked) -> Outcome<()> {
    let schedule =
        SCHEDULES.get(store, id(&check.flow))?.filter(|it| it.run == Some((check.run, true)));
    schedule.map_or(Ok(()), |schedule| schedule.begin(store, check.run, output))
}

/// The owner gets the result even if the schedule has been removed meanwhile.
pub(super) fn on_result(
    store: &mut Transaction,
    name: &Name,
    owner: &Party,
    job: MessageId,
    report: Report,
) -> Outcome<()> {
    let mut is_loop = false;
    let schedule = SCHEDULES.get(store, id(name))?;
    if let Some(mut schedule) = schedule.filter(|it| it.run == Some((job, false))) {
        (schedule.run, schedule.last) = (None, Some((store.now(), report.cause.phrase().into())));
        let limit = store.chain_limit();
        if schedule.streak.depth(limit) > limit {
            // This run was over the chain limit. If a worker did it, the person let it through.
            // Otherwise it may never have reached a worker's brake, so the schedule is stopped
            // here.
            let had_worker = report.is_done() || report.cause.is_workers_word();
            is_loop = !had_worker && !owner.address.name.is_me();
            if is_loop {
                schedule.owes_alert = schedule.timer.next.is_some();
                schedule.timer = Timer::default();
            } else {
                schedule.streak = Streak::default();
            }
        }
        schedule.save(store)?;
    }
    tell_owner(store, name, owner, report, is_loop)
}

/// In a loop the message is `quiet`, or the owner could use its turn to enable the schedule again.
fn tell_owner(
    store: &mut Transaction,
    name: &Name,
    owner: &Party,
    report: Report,
    quiet: bool,
) -> Outcome<()> {
    let kind = if report.is_done() { Kind::response() } else { Kind::alert() };
    let Report { cause, text, relayed, work, .. } = report;
    // An agent that did the work itself needs no turn to hear of it.
    let is_owners_work = relayed.as_ref().is_some_and(|it| it.relay.author == owner.address);
    if is_owners_work && cause.is_workers_word() {
        return Ok(());
    }
    let content = Content {
        kind,
        subject: Some(format!("schedule {name}: {}", cause.phrase())),
        context: work.context(),
        ..Content::text(&text[..text.floor_char_boundary(limits::BODY_BYTES)])
    };
    store.post(Draft { relayed, quiet, ..Draft::new(owner.address.clone(), content) }, owner)
}

impl Schedule {
    pub fn project(&self) -> Option<Project> {
        project::or_of_file(&self.flow.project, self.source.as_ref())
    }

    fn save(&self, store: &mut Transaction) -> Outcome<()> {
        SCHEDULES.put(store, id(&self.flow.name), self)
    }

    fn begin(mut self, store: &mut Transaction, run: MessageId, output: Checked) -> Outcome<()> {
        let now = store.now();
        let text =
            output.and_then(|output| output.map(|it| self.flow.text_at(now, it)).transpose());
        let was_told = std::mem::replace(&mut self.complained, text.is_err());
        self.run = None;
        let news = match text {
            Ok(Some(text)) if self.flow.report.is_some() => {
                let content = Content { subject: Some("Report".into()), ..Content::text(text) };
                let draft = Draft::new(self.owner.address.clone(), content);
                store.post(Draft { from_amp: true, ..draft }, &self.owner)?;
                "sent".into()
            }
            Ok(Some(text)) => {
                self.streak = self.streak.after(self.last.as_ref().map(|(at, _)| now.since(*at)));
                self.job(run, now, self.streak.depth(store.chain_limit())).open(store, &text)?;
                self.run = Some((run, false));
                "started".into()
            }
            Ok(None) => "skipped by its script".into(),
            Err(error) if was_told => format!("not started: {error}"),
            Err(error) => {
                let cause = error.with_hint();
                let text = format!(
                    "It was not started: {cause}\nYou are not told again while that lasts."
                );
                let report = Report::new(Cause::Other, text);
                tell_owner(store, &self.flow.name, &self.owner, report, false)?;
                format!("not started: {error}")
            }
        };
        self.last = Some((now, news));
        self.save(store)
    }

    fn job(&self, id: MessageId, now: Timestamp, depth: u32) -> Job {
        let Self { flow, owner, .. } = self;
        let origin = if owner.address.name.is_me() { Origin::Person } else { Origin::Agent };
        let relay = Relay { author: owner.address.clone(), original: None };
        let task_depth = (origin == Origin::Agent).then_some(depth);
        let relayed = Relayed { relay, origin, depth: None, task_depth, source: None };
        let words = Words { relayed, runnable: flow.runnable };
        let words = if flow.script.is_some() { words.mixed() } else { words };
        let requester = Requester::Flow { name: flow.name.clone(), owner: owner.clone() };
        let (place, deadline) = ((Priority::Normal, now, 0), now + flow.deadline);
        let working_time = flow.has_default_deadline.then_some(flow.deadline);
        let job = Job::new(id, requester, flow.target.clone(), words, place, deadline);
        Job { working_time, project: self.project(), ..job }
    }
}
