//! Answers that race against the replacement of their dialog.

use std::io::Write;
use std::sync::Mutex;
use std::thread::sleep;
use std::time::Duration;
use std::{fmt, fs};

use fastrand::Rng;

use super::in_lanes;
use crate::{Json, Lab, eventually};

/// Asks one numbered question after another, and logs each answer with the number on the screen.
/// A byte in its pipe makes it move on unanswered. It never discards input, and when both have
/// come it moves on first, which is the worst that a program can do.
const ASKER: &str = r#"import os, select, sys, tty
pipe, log = os.open(sys.argv[1], os.O_RDWR), open(sys.argv[2], "a", buffering=1)
takes_lines = sys.argv[3] == "lines"
if not takes_lines:
    tty.setcbreak(0)
for number in range(10**9):
    os.write(1, f"\x1b[H\x1b[2JRun job {number}? (y/n) ".encode())
    if pipe in select.select([pipe, 0], [], [])[0]:
        key = os.read(pipe, 1)
    else:
        key = os.read(0, 100 if takes_lines else 1)
    print(number, key.decode().strip(), file=log)
"#;

/// The delay of the replacement moves by this much towards the moment at which both could win.
const STEP: Duration = Duration::from_millis(2);

const DECIDED_WITHIN: Duration = Duration::from_millis(30);

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Answered,
    Refused,
    /// A later dialog got the answer.
    Astray,
    /// The dialog got the answer, and the command said that it had not, or the other way round.
    Misreported,
}

pub struct AnswerFigures(Vec<End>);

impl AnswerFigures {
    fn count(&self, end: End) -> usize {
        self.0.iter().filter(|it| **it == end).count()
    }

    /// It was no race unless each side has won some.
    pub fn are_good(&self) -> bool {
        self.count(End::Astray) + self.count(End::Misreported) == 0
            && self.count(End::Answered).min(self.count(End::Refused)) > 0
    }
}

/// Half of the programs read keys, and half read lines. Every other dialog is replaced by its
/// program, and the rest are denied by `tmux send-keys`, which tmux does not time.
pub fn answers(count: usize, agents: usize) -> AnswerFigures {
    let lab = Lab::new();
    lab.require("python3");
    let script = lab.write("asker.py", ASKER);
    AnswerFigures(in_lanes(count, agents, |index, share, track| {
        let (starting, name) = (track.lock().unwrap(), format!("a{index}"));
        let (pipe, log) = (lab.path(&format!("{name}.pipe")), lab.write(format!("{name}.log"), ""));
        lab.run("mkfifo").arg(&pipe).ok();
        lab.amp(format!(r"spawn {name} --raw --idle ^ready>$ --blocked y/n -- python3"))
            .args([&script, &pipe, &log])
            .arg(["keys", "lines"][index % 2])
            .ok();
        drop(starting);
        let mut pipe = fs::File::options().write(true).open(pipe).unwrap();
        let (mut random, mut delays) = (Rng::with_seed(index as u64), [10 * STEP; 2]);
        let race = |round: usize| {
            let denial = ["n", "n Enter"][index % 2];
            let replace = || match round % 2 {
                0 => pipe.write_all(b"-").unwrap(),
                _ => drop(lab.tmux(&format!("send-keys -t ={name}: {denial}")).ok()),
            };
            let delay = &mut delays[round % 2];
            // The first replacement comes at once, and the second long after the answer.
            let wait = match round {
                0 => Duration::ZERO,
                1 => Duration::from_secs(3),
                _ => *delay + STEP.mul_f64(random.f64()),
            };
            let log = || fs::read_to_string(&log).unwrap();
            let end = race_an_answer(&lab, &name, track, wait, replace, log);
            *delay = if end == End::Refused { *delay + STEP } else { delay.saturating_sub(STEP) };
            end
        };
        (0..share).map(race).collect()
    }))
}

fn race_an_answer(
    lab: &Lab,
    name: &str,
    track: &Mutex<()>,
    delay: Duration,
    replace: impl FnOnce(),
    log: impl Fn() -> String,
) -> End {
    let await_question = || {
        eventually("the next dialog is a request", || {
            let (requests, number) = (lab.amp("approvals").json(), log().lines().count());
            let is_it = |it: &&serde_json::Value| {
                it["agent"] == name && it.text("text").contains(&format!("job {number}?"))
            };
            requests.list().iter().find(is_it).map(|it| (number, it.text("id").to_owned()))
        })
    };
    let (number, id) = await_question();
    let racing = track.lock().unwrap();
    let approving = std::thread::scope(|scope| {
        let approving = scope.spawn(|| lab.amp("approve").arg(&id).outcome());
        sleep(delay);
        replace();
        // An answer that is taken back can take seconds, in which the next race may run.
        sleep(DECIDED_WITHIN);
        drop(racing);
        approving.join().unwrap()
    });

    eventually("the dialog has gone", || (await_question().0 > number).then_some(()));
    let approved = log().lines().skip(number).position(|line| line.contains('y'));
    match (approved, approving.code == Some(0)) {
        (Some(0), true) => End::Answered,
        (None, false) => End::Refused,
        (Some(1..), _) => End::Astray,
        _ => End::Misreported,
    }
}

impl fmt::Display for AnswerFigures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [answered, refused, astray, misreported] =
            [End::Answered, End::Refused, End::Astray, End::Misreported].map(|it| self.count(it));
        writeln!(f, "Answers: {astray} of {} met the wrong dialog.", self.0.len())?;
        write!(
            f,
            "  {answered} met their own, {refused} were refused, and {misreported} were misreported."
        )
    }
}
