//! Deliveries that race against a person's key, and against a dialog.

mod answers;

use std::sync::Mutex;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};
use std::{fmt, fs, panic};

use fastrand::Rng;

pub use self::answers::answers;
use crate::fake::{Event, Fake, Steer};
use crate::{Json, Lab, Stream, eventually, until};

/// No mail has this character.
const KEY: char = 'Z';
const KEY_WITHIN: Duration = Duration::from_millis(25);
const ECHO_MILLIS: u64 = 30;

/// The start of such mail scrolls out of sight.
const LINES: usize = 150;

/// amp waits 3 s at most for a quiet keyboard. Any Enter that it would press then has come by now.
const SECOND_THOUGHTS: Duration = Duration::from_millis(3300);

const DIALOG_WITHIN_MICROS: u64 = 30_000;

/// The share of dialogs that may get an Enter, and how long after being drawn.
const ANSWERED_PERCENT: usize = 3;
const ANSWERED_WITHIN: Duration = Duration::from_millis(1);

/// Leaves room in a pane of 48 rows for the mail, and a dialog under it.
const FULL_ROWS: usize = 36;

/// amp's Enter has long been sent or withheld by then.
const DIALOG_LASTS: Duration = Duration::from_millis(150);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Arrival {
    BeforePaste,
    BeforeEnter,
    AfterEnter,
}

pub struct KeyFigures {
    arrivals: Vec<Arrival>,
    pub submitted: usize,
}

pub struct DialogFigures {
    count: usize,
    /// The others were drawn after the mail had been submitted.
    before_submission: usize,
    /// For each that got an Enter, how long after being drawn.
    answered: Vec<Duration>,
}

impl DialogFigures {
    pub fn answered(&self) -> usize {
        self.answered.len()
    }

    /// Whether few dialogs got an Enter, and only those that were drawn at the instant of the key.
    pub fn are_good(&self) -> bool {
        self.answered.len() * 100 < self.count * ANSWERED_PERCENT && self.late() == 0
    }

    fn late(&self) -> usize {
        self.answered.iter().filter(|it| **it > ANSWERED_WITHIN).count()
    }
}

/// Fills the screen with every letter, and pads the rest with blanks as a full-screen program does.
/// A dialog on those rows then moves no text, brings no new letter and takes tmux no more memory.
pub fn fill_and_pad(fake: &Fake) {
    let pangram = "The quick brown fox jumps over the lazy dog?";
    // tmux 3.2 gives a detached session 80 columns, whatever it is asked for.
    let pane = fake.pane();
    pane.resize(160, 48);
    let row = |row| format!("{row}. {pangram} {}", pangram.to_uppercase());
    fake.steer(Steer::ClearScreen);
    fake.steer(Steer::Say(Vec::from_iter((0..FULL_ROWS).map(row)).join("\n")));
    pane.await_text(&row(FULL_ROWS - 1));
    let number = |name| pane.format(&format!("#{{{name}}}")).parse::<usize>().unwrap();
    let (blanks, screen) = (" ".repeat(number("pane_width")), pane.screen());
    let blank_rows = screen.lines().zip(1..).filter(|(text, _)| text.is_empty());
    let padding = String::from_iter(blank_rows.map(|(_, y)| format!("\x1b[{y};1H{blanks}")));
    fs::write(pane.format("#{pane_tty}"), format!("\x1b7{padding}\x1b8")).unwrap();
}

/// Runs `count` races on `agents` threads, and gathers what they return. `lane` gets its number,
/// its share, and a lock to hold during the race itself, which nothing else should slow down.
fn in_lanes<T: Send>(
    count: usize,
    agents: usize,
    lane: impl Fn(usize, usize, &Mutex<()>) -> Vec<T> + Sync,
) -> Vec<T> {
    let (track, lane) = (&Mutex::new(()), &lane);
    thread::scope(|scope| {
        let share = |index| (count + index) / agents;
        let start = |index| scope.spawn(move || lane(index, share(index), track));
        let threads = Vec::from_iter((0..agents).map(start));
        let join = |thread: thread::ScopedJoinHandle<'_, Vec<T>>| {
            thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
        };
        threads.into_iter().flat_map(join).collect()
    })
}

/// A person at an attached client presses a key just as `amp send` starts, and the program echoes
/// it late. They take it out again, and every message must then arrive once.
pub fn keys(count: usize, agents: usize) -> KeyFigures {
    let lab = Lab::new();
    let races = in_lanes(count, agents, |index, share, track| {
        let starting = track.lock().unwrap();
        let fake = lab.fake(&format!("a{index}"), &[Steer::LateEcho(ECHO_MILLIS)]);
        let mut client = fake.pane().attach("");
        drop(starting);
        // Attaching counts as a key, and mail that waits for that would not race.
        fake.assert_reachable("to begin with");
        let takes = time_a_delivery(&lab, &fake, track);
        let mut random = Rng::with_seed(index as u64);
        let mut race = |round| {
            // Every other key aims at all of a delivery, however long one takes on this machine.
            let span = if round % 2 == 0 { KEY_WITHIN } else { takes };
            let delay = span.mul_f64(random.f64());
            race_a_key(&lab, &fake, &mut client, track, round, delay)
        };
        (0..share).map(&mut race).collect()
    });
    let submitted = races.iter().filter(|(_, submitted)| *submitted).count();
    KeyFigures { arrivals: races.into_iter().map(|(arrival, _)| arrival).collect(), submitted }
}

fn time_a_delivery(lab: &Lab, fake: &Fake, track: &Mutex<()>) -> Duration {
    lab.await_state(&fake.name, "idle");
    let (_timing, start) = (track.lock().unwrap(), Instant::now());
    lab.deliver(&fake.name, "to be timed");
    start.elapsed()
}

fn race_a_key(
    lab: &Lab,
    fake: &Fake,
    client: &mut Stream,
    track: &Mutex<()>,
    round: usize,
    delay: Duration,
) -> (Arrival, bool) {
    let title = format!("round-{round}.");
    let body = title.clone() + &String::from_iter((1..LINES).map(|line| format!("\nline {line}")));
    let (earlier_bytes, earlier_prompts) = (fake.received().len(), fake.prompts().len());
    lab.await_state(&fake.name, "idle");

    let racing = track.lock().unwrap();
    let mut sending = lab.amp(format!("send {} --json", fake.name)).arg(body).stream();
    sleep(delay);
    client.write_text(&KEY.to_string());
    let id = sending.find(|_| true).text("id").to_owned();
    sleep(Duration::from_millis(2 * ECHO_MILLIS));
    drop(racing);

    let before = eventually("the key arrives", || {
        Some(fake.received()[earlier_bytes..].split_once(KEY)?.0.to_owned())
    });
    sleep(SECOND_THOUGHTS);
    fake.steer(Steer::Remove(KEY));
    fake.assert_delivered_once(&id, &title);
    let arrival = match before.split_once("\x1b[201~") {
        None => Arrival::BeforePaste,
        Some((_, "")) => Arrival::BeforeEnter,
        Some(_) => Arrival::AfterEnter,
    };
    (arrival, fake.prompts()[earlier_prompts..].concat().contains(KEY))
}

/// A dialog opens soon after the paste, and leaves the cursor where it was. Half of the agents look
/// like Claude Code, and every other screen is full. Once the dialog is closed, every message must
/// arrive once.
pub fn dialogs(count: usize, agents: usize) -> DialogFigures {
    let lab = Lab::new();
    let races = in_lanes(count, agents, |index, share, track| {
        let (starting, name) = (track.lock().unwrap(), format!("a{index}"));
        let fake = if index % 2 == 0 { lab.fake(&name, &[]) } else { lab.fake_claude(&name, &[]) };
        drop(starting);
        let mut random = Rng::with_seed(index as u64);
        let race =
            |round| race_a_dialog(&lab, &fake, track, round, random.u64(..DIALOG_WITHIN_MICROS));
        (0..share).map(race).collect()
    });
    let before_submission = races.iter().filter(|(was_before, _)| *was_before).count();
    let mut answered = Vec::from_iter(races.iter().filter_map(|(_, answered)| *answered));
    answered.sort();
    DialogFigures { count: races.len(), before_submission, answered }
}

fn race_a_dialog(
    lab: &Lab,
    fake: &Fake,
    track: &Mutex<()>,
    round: usize,
    micros: u64,
) -> (bool, Option<Duration>) {
    let body = format!("round-{round}.");
    if round.is_multiple_of(2) {
        fake.steer(Steer::ClearScreen);
    } else {
        fill_and_pad(fake);
    }
    fake.steer(Steer::OnPaste(vec![Steer::Overlay(micros)]));
    let earlier = fake.events(Some).len();
    let news = || fake.events(Some).split_off(earlier);
    let is_drawn = |event: &Event| matches!(event, Event::OverlayDrawn);
    lab.await_state(&fake.name, "idle");

    let racing = track.lock().unwrap();
    let id = lab.send(&fake.name, &body);
    sleep(DIALOG_LASTS);
    until("the dialog is drawn", || news().iter().any(is_drawn));
    drop(racing);

    fake.steer(Steer::Dismiss);
    fake.await_prompt(&body);
    lab.await_status(&id, "delivered");
    assert_eq!(fake.prompts().concat().matches(&body).count(), 1);
    let news = news();
    let mut before_it = news.iter().take_while(|event| !is_drawn(event));
    let answered = news.iter().find_map(|event| match event {
        Event::OverlayAnswered(after) => Some(*after),
        _ => None,
    });
    (!before_it.any(|event| matches!(event, Event::Submitted { .. })), answered)
}

impl fmt::Display for KeyFigures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [early, between, late] =
            [Arrival::BeforePaste, Arrival::BeforeEnter, Arrival::AfterEnter]
                .map(|arrival| self.arrivals.iter().filter(|it| **it == arrival).count());
        writeln!(f, "Keys: {} of {} were submitted.", self.submitted, self.arrivals.len())?;
        write!(
            f,
            "  {early} came before the paste, {between} before the Enter and {late} after it."
        )
    }
}

impl fmt::Display for DialogFigures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { count, before_submission, answered } = self;
        let hits = answered.len();
        let share = |of: usize| 100.0 * hits as f64 / of.max(1) as f64;
        writeln!(f, "Dialogs: {hits} of {count} got an Enter ({:.1}%).", share(*count))?;
        write!(
            f,
            "  {before_submission} were drawn before the mail was submitted; that is {:.1}% of those.",
            share(*before_submission)
        )?;
        let Some(latest) = answered.last() else { return Ok(()) };
        let late = self.late();
        write!(
            f,
            "\n  The Enter came {:.2?} after the dialog in the median, and {latest:.2?} at worst; \
             {late} came after more than 1 ms.",
            answered[hits / 2]
        )
    }
}
