//! How soon the dashboards show a change among many agents and much mail, and what they cost.

use std::thread::sleep;
use std::time::{Duration, Instant};

use amp_mesh_tests::browser::Browser;
use amp_mesh_tests::fake::{Dialog, Fake, Steer};
use amp_mesh_tests::namespace::Isolated;
use amp_mesh_tests::services::now_millis;
use amp_mesh_tests::{Lab, Pane, until};

use crate::figures::{aim, await_index, idle_shares, interleave, millis};
use crate::{BODY_BYTES, REST, ROUNDS};

const AGENTS: usize = 200;
const HISTORY: usize = 100_000;

/// Between two looks at `amp top`. It is part of the figures, as is the look itself.
const LOOK: Duration = Duration::from_millis(4);

pub(crate) fn run(isolation: &Isolated) {
    let lab = Lab::new();
    let fakes = Vec::from_iter((0..AGENTS).map(|n| lab.fake(&format!("agent-{n:03}"), &[])));
    for fake in &fakes {
        let bodies = (0..HISTORY / AGENTS).map(|n| format!("{n:x>BODY_BYTES$}"));
        // It starts no turn, so the agents stay idle.
        lab.send_lines(&fake.name, bodies).arg("--quiet").ok();
    }
    await_index(&lab);
    let bus = lab.processes_with(" --home ");
    let [unwatched] = idle_shares([&bus]);

    println!("The dashboards, with {AGENTS} agents and {HISTORY} messages");
    let start = Instant::now();
    let top = lab.top((160, 44), "");
    top.await_text(&format!("/{AGENTS}"));
    println!("  `amp top` opens in {} ms", start.elapsed().as_millis());
    changes(&lab, &fakes, |text, change| millis_in_top(&top, text, change));
    let [own, watched] = idle_shares([&[top.process()], &bus]);
    aim("% of a core while nothing happens", own, 1.0);
    println!("  the sidecars and the broker use {watched:.2}% then, and {unwatched:.2}% unwatched");
    top.press("q");

    let (web, page) = (lab.web(""), Browser::start(&lab, isolation));
    let start = Instant::now();
    page.sign_in(&web);
    println!("  the page opens in {} ms, in headless Chromium", start.elapsed().as_millis());
    changes(&lab, &fakes, |text, change| millis_in_page(&page, text, change));
}

/// `measure` makes a change, and times it until some text shows.
fn changes(lab: &Lab, fakes: &[Fake], measure: impl Fn(&str, &dyn Fn()) -> f64) {
    let round = |round: usize| {
        // Never the one whose pane is shown, and each has been quiet for long.
        let (fake, text) = (&fakes[AGENTS - 1 - round], format!("news-{}", now_millis()));
        let message = measure(&text, &|| drop(lab.send("agent-001 --quiet", &text)));
        sleep(REST);
        let state = measure("needs you", &|| drop(fake.steer(Steer::Open(Dialog::Known))));
        fake.steer(Steer::Dismiss);
        lab.await_state(&fake.name, "idle");
        sleep(REST);
        [message, state]
    };
    let kinds = ["starting `amp send`", "a dialog in a pane that is not shown"];
    for (what, samples) in kinds.iter().zip(interleave(ROUNDS, round)) {
        println!("  from {what}: {samples}");
        aim("ms until it shows, at worst", samples.worst(), 200.0);
    }
}

fn millis_in_top(top: &Pane, text: &str, change: &dyn Fn()) -> f64 {
    until("the last change is undone", || !top.screen().contains(text));
    let start = Instant::now();
    change();
    while !top.screen().contains(text) {
        assert!(start.elapsed().as_secs() < 30, "{text:?} never shows");
        sleep(LOOK);
    }
    millis(start.elapsed())
}

fn millis_in_page(page: &Browser, text: &str, change: &dyn Fn()) -> f64 {
    until("the last change is undone", || !page.text("#tally").contains(text));
    watch_page_for(page, "body", text);
    let start = now_millis();
    change();
    await_in_page(page) - start as f64
}

/// The page notes the time itself, once the frame that has the text is drawn.
pub(crate) fn watch_page_for(page: &Browser, selector: &str, text: &str) {
    page.evaluate(&format!(
        "const part = document.querySelector({selector:?});
        window.shown = new Promise(resolve => new MutationObserver((_, observer) => {{
            if (!part.checkVisibility() || !part.textContent.includes({text:?})) return;
            observer.disconnect();
            setTimeout(() => resolve(Date.now()));
        }}).observe(part, {{childList: true, subtree: true}}))"
    ));
}

/// Returns the time that the page has noted.
pub(crate) fn await_in_page(page: &Browser) -> f64 {
    page.evaluate("return window.shown").as_f64().unwrap()
}
