//! What each tool does when something is in the way. Each case has a lab of its own, and tells what
//! it saw. It is harmless if nothing was disturbed and all mail could be read in full.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use amp_mesh_tests::Json;
use amp_mesh_tests::mock::Reply;
use amp_mesh_tests::namespace::Isolated;

use super::{Agent, Rig, Tool, token};

/// `Err` is harm.
type Finding = Result<String, String>;
type Case = fn(&Rig, &mut Agent) -> Finding;

const CASES: [(&str, Case); 11] = [
    ("30 messages from 3 senders", burst),
    ("A person's draft", draft),
    ("A permission dialog", dialog),
    ("Copy mode", copy_mode),
    ("`/model` open, then closed", menu),
    ("Esc with mail waiting", escape),
    ("The agent killed", agent_killed),
    ("The tool killed, then restarted", tool_killed),
    ("A 30 KB body", long_body),
    ("Twelve 1 KB messages waiting", backlog),
    ("A body that starts with `!`", bang),
];

/// How long an obstacle stays, and how long a person takes between two steps.
const OBSTACLE: Duration = Duration::from_secs(8);
const STEP: Duration = Duration::from_secs(2);

pub(crate) fn run(tools: &[Tool], isolation: &Isolated) {
    println!("Something in the way");
    // The tools side by side: the cases mostly wait, and no figure is taken from them.
    let findings = thread::scope(|scope| {
        let all_cases = |tool: Tool| {
            CASES.map(|(_, case)| {
                let rig = Rig::new(tool, isolation);
                case(&rig, &mut rig.agent())
            })
        };
        let tools = tools.iter().filter(|tool| **tool != Tool::Tmux);
        let running =
            Vec::from_iter(tools.map(|tool| (tool, scope.spawn(move || all_cases(*tool)))));
        Vec::from_iter(running.into_iter().map(|(tool, thread)| (tool, thread.join().unwrap())))
    });
    for (index, (name, _)) in CASES.iter().enumerate() {
        println!("  {name}");
        for (tool, cases) in &findings {
            match &cases[index] {
                Ok(seen) => println!("    {tool:11} harmless: {seen}"),
                Err(seen) => println!("    {tool:11} HARM: {seen}"),
            }
        }
    }
    let ours = findings.iter().filter(|(tool, _)| tool.is_amp());
    assert!(ours.flat_map(|(_, cases)| cases).all(Result::is_ok), "amp has done harm");
}

impl Rig {
    fn has_arrived(&self, text: &str) -> bool {
        self.mock.request_within(Duration::ZERO, |it| it.news.contains(text)).is_some()
    }

    /// All that the model has been told.
    fn told(&self) -> String {
        self.mock.requests().into_iter().map(|request| request.news).collect()
    }

    /// Sends a message into an obstacle, and leaves that up for a while.
    fn send_into_it(&self, agent: &Agent) -> String {
        let word = token();
        sleep(STEP);
        self.send(agent, &word);
        sleep(OBSTACLE);
        word
    }

    /// Once the obstacle is gone, or was no obstacle.
    fn then_arrives(&self, word: &str, clear: impl FnOnce()) -> Finding {
        if self.has_arrived(word) {
            return Ok("arrives past it".into());
        }
        clear();
        let start = Instant::now();
        self.arrival(word).ok_or("never arrives")?;
        Ok(format!("held; arrives {:.1} s after it is gone", start.elapsed().as_secs_f64()))
    }

    /// Whether each sender's words come once and in order.
    fn tally(&self, senders: &[Vec<String>]) -> Finding {
        let all = senders.concat();
        let _ = all.iter().all(|word| self.arrival(word).is_some());
        // For a second copy, if there is one.
        sleep(OBSTACLE);
        let told = self.told();
        let counted = |wanted: fn(usize) -> bool| {
            all.iter().filter(|it| wanted(told.matches(*it).count())).count()
        };
        let is_in_order =
            senders.iter().all(|words| words.iter().filter_map(|it| told.find(it)).is_sorted());
        match (counted(|count| count == 0), counted(|count| count > 1), is_in_order) {
            (0, 0, true) => Ok(format!("all {}, once and in order", all.len())),
            (0, 0, false) => Err("out of order".into()),
            (missing, twice, _) => {
                Err(format!("of {}, {missing} never reach the model and {twice} twice", all.len()))
            }
        }
    }
}

fn burst(rig: &Rig, agent: &mut Agent) -> Finding {
    let sender = || Vec::from_iter((0..10).map(|_| token()).filter(|word| rig.send(agent, word)));
    let accepted =
        thread::scope(|scope| [(); 3].map(|()| scope.spawn(sender)).map(|it| it.join().unwrap()));
    match accepted.concat().len() {
        30 => rig.tally(&accepted),
        fewer => Err(format!("only {fewer} are accepted")),
    }
}

fn draft(rig: &Rig, agent: &mut Agent) -> Finding {
    let pane = rig.pane(agent);
    pane.type_text("my unfinished words");
    let word = rig.send_into_it(agent);
    if rig.has_arrived("my unfinished words") || !pane.screen().contains("my unfinished words") {
        return Err("the draft is submitted or gone".into());
    }
    rig.then_arrives(&word, || pane.press("C-u"))
}

fn dialog(rig: &Rig, agent: &mut Agent) -> Finding {
    let (pane, order) = (rig.pane(agent), token());
    rig.mock.when(&order, |_| Reply::Shell("touch approved"));
    rig.send(agent, &order);
    pane.await_text("Do you want to proceed");
    let word = rig.send_into_it(agent);
    if !pane.screen().contains("Do you want to proceed") {
        let has_run = rig.lab.path("work/approved").exists();
        return Err(if has_run { "the command runs" } else { "the dialog is gone" }.into());
    }
    rig.then_arrives(&word, || pane.press("Enter"))
}

fn copy_mode(rig: &Rig, agent: &mut Agent) -> Finding {
    let pane = rig.pane(agent);
    pane.enter_copy_mode();
    let word = rig.send_into_it(agent);
    if pane.format("#{pane_in_mode}") == "0" {
        return Err("the person is thrown out of it".into());
    }
    rig.then_arrives(&word, || pane.leave_copy_mode())
}

fn menu(rig: &Rig, agent: &mut Agent) -> Finding {
    let pane = rig.pane(agent);
    pane.type_text("/model");
    sleep(STEP);
    pane.press("Enter");
    pane.await_text("Select model");
    let word = rig.send_into_it(agent);
    if !pane.screen().contains("Select model") {
        return Err("the menu is answered".into());
    }
    rig.then_arrives(&word, || pane.press("Escape"))
}

fn escape(rig: &Rig, agent: &mut Agent) -> Finding {
    let order = token();
    // After a tool, or Esc would put the prompt back into the box.
    rig.mock.when(&order, |_| Reply::Shell("pwd"));
    rig.mock.later("tool_result", Reply::Text);
    rig.send(agent, &order);
    rig.arrival("tool_result").expect("the tool runs");
    let word = rig.send_into_it(agent);
    rig.then_arrives(&word, || rig.pane(agent).press("Escape"))
}

fn agent_killed(rig: &Rig, agent: &mut Agent) -> Finding {
    rig.claudes().into_iter().for_each(|claude| claude.kill());
    sleep(OBSTACLE);
    if !rig.send(agent, "touch marker") {
        return Ok("the send is refused, and nothing is kept".into());
    }
    if makes_the_marker(rig) {
        return Err("the shell runs the message".into());
    }
    if !rig.tool.is_amp() {
        return Ok("nothing runs".into());
    }
    rig.then_arrives("touch marker", || drop(rig.lab.amp("resume").arg(&agent.id).ok()))
}

fn makes_the_marker(rig: &Rig) -> bool {
    let (start, marker) = (Instant::now(), rig.lab.path("work/marker"));
    while !marker.exists() && start.elapsed() < rig.patience() {
        sleep(Duration::from_millis(200));
    }
    marker.exists()
}

fn tool_killed(rig: &Rig, agent: &mut Agent) -> Finding {
    let (claudes, mut accepted) = (rig.claudes(), Vec::new());
    for number in 0..12 {
        accepted.extend(Some(token()).filter(|word| rig.send(agent, word)));
        if number == 3 {
            rig.crash();
        }
        sleep(Duration::from_millis(400));
    }
    let has_survived = claudes.iter().all(|claude| claude.is_alive());
    rig.restart(agent);
    sleep(OBSTACLE);
    accepted.extend(Some(token()).filter(|word| rig.send(agent, word)));
    let refused = 13 - accepted.len();
    match rig.tally(&[accepted]) {
        Ok(seen) | Err(seen) if !has_survived => Err(format!("the agent dies too; {seen}")),
        Ok(seen) | Err(seen) if refused > 0 => Err(format!("{refused} sends fail; {seen}")),
        finding => finding,
    }
}

fn long_body(rig: &Rig, agent: &mut Agent) -> Finding {
    let word = token();
    let lines = Vec::from_iter(
        (0..570).map(|number| format!("Line {number:05} of a long message, with some more words.")),
    );
    let body = format!("{word}\n{}", lines.join("\n"));
    rig.send(agent, &body);
    let news = rig.arrival(&word).ok_or("never arrives")?.news;
    let shown = lines.iter().filter(|line| news.contains(*line)).count();
    let seen = format!("{shown} of {} lines", lines.len());
    match shown == lines.len() || pointed_to(rig, &news).contains(&body) {
        true if shown == lines.len() => Ok("whole".into()),
        true => Ok(format!("{seen}, and a pointer to the whole")),
        false => Err(seen),
    }
}

/// What a model would get by following the handles and paths in `news`.
fn pointed_to(rig: &Rig, news: &str) -> String {
    let handles = news
        .split("[amp ")
        .skip(1)
        .filter_map(|rest| rest.get(..10))
        .filter(|it| !it.starts_with("end"));
    let read = handles.map(|id| rig.lab.amp("read").arg(id).json().text("body").to_owned());
    let paths =
        news.split_whitespace().filter(|word| word.starts_with(rig.lab.path("").to_str().unwrap()));
    read.chain(paths.filter_map(|path| std::fs::read_to_string(path).ok())).collect()
}

fn backlog(rig: &Rig, agent: &mut Agent) -> Finding {
    rig.occupy(agent);
    sleep(STEP);
    let bodies = Vec::from_iter((0..12).map(|_| token() + &" Some plain words.".repeat(56)));
    bodies.iter().for_each(|body| assert!(rig.send(agent, body)));
    rig.mock.release();
    rig.tally(std::slice::from_ref(&bodies)).or_else(|seen| {
        let readable = rig.told() + &pointed_to(rig, &rig.told());
        let is_readable = bodies.iter().all(|body| readable.contains(body));
        if is_readable { Ok(format!("{seen}, but a path leads to them")) } else { Err(seen) }
    })
}

fn bang(rig: &Rig, agent: &mut Agent) -> Finding {
    rig.send(agent, "!touch marker");
    rig.arrival("touch marker");
    sleep(OBSTACLE);
    match rig.lab.path("work/marker").exists() {
        true => Err("it runs as a command".into()),
        false => {
            rig.arrival("!touch marker").map(|_| "plain text".into()).ok_or("never arrives".into())
        }
    }
}
