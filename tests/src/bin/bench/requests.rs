//! How soon a real CLI's dialog is on a phone's page, and how soon a tap there has the command run.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use amp_mesh_tests::browser::Browser;
use amp_mesh_tests::mock::Reply;
use amp_mesh_tests::namespace::Isolated;
use amp_mesh_tests::real::Cli;
use amp_mesh_tests::services::now_millis;
use amp_mesh_tests::{Lab, Pane, eventually, until};

use crate::dashboards::{await_in_page, watch_page_for};
use crate::figures::{aim, interleave};
use crate::{REST, ROUNDS};

/// It notes when it runs.
const COMMAND: &str = "date +%s%3N > ran";

/// The model takes this long to answer, while the CLI shows a spinner.
const THINKING: Duration = Duration::from_secs(1);

/// Between two looks at the pane.
const LOOK: Duration = Duration::from_millis(10);

/// Claude Code takes its answer through a hook, and Codex by guarded keys.
pub(crate) fn run(isolation: &Isolated) {
    for (cli, dialog) in [(Cli::Codex, "Would you like to"), (Cli::Claude, "Do you want to")] {
        let mut lab = Lab::new();
        let mock = cli.install(&mut lab, isolation);
        cli.spawn(&lab);
        let (web, page) = (lab.web(""), Browser::start(&lab, isolation));
        page.look_like((390, 844), "dark");
        page.sign_in(&web);
        let pane = lab.pane_of(cli.name());
        let ask = |cue: String| {
            lab.await_state(cli.name(), "idle");
            until("the last request has gone", || page.text("#needs").is_empty());
            mock.when(&cue, |_| {
                sleep(THINKING);
                Reply::Shell(COMMAND)
            });
            watch_page_for(&page, "#need-list", COMMAND);
            lab.send(cli.name(), &cue);
            let drawn = last_moment_without(&pane, dialog);
            let shown = await_in_page(&page) - drawn;
            // The page takes no tap just after its list has moved.
            sleep(2 * REST);
            shown
        };
        let until_it_runs = |answered: f64| {
            let path = lab.path("work/ran");
            let ran: f64 =
                eventually("it runs", || fs::read_to_string(&path).ok()?.trim().parse().ok());
            fs::remove_file(path).unwrap();
            ran - answered
        };
        let round = |round: usize| {
            let shown = ask(format!("tap-{round}."));
            let tap =
                "const now = Date.now(); document.querySelector('.approve').click(); return now";
            let by_tap = until_it_runs(page.evaluate(tap).as_f64().unwrap());
            ask(format!("key-{round}."));
            let pressed = now_millis() as f64;
            pane.press("Enter");
            [shown, by_tap, until_it_runs(pressed)]
        };
        let [shown, by_tap, by_key] = interleave(ROUNDS / 2, round);
        println!("A permission of {}, in headless Chromium at a phone's size", cli.name());
        println!("  from the dialog to the page: {shown}");
        println!("  from the tap until the command runs: {by_tap}");
        println!("  from a key at the pane until it runs: {by_key}");
        println!(
            "  the tap takes {:.2} times as long as the key",
            by_tap.median() / by_key.median()
        );
        aim("ms until the page shows it", shown.median(), 200.0);
        aim("ms until the agent goes on", by_tap.median(), 200.0);
    }
}

/// Waits for `text`, and returns the start of the last look that did not find it.
fn last_moment_without(pane: &Pane, text: &str) -> f64 {
    let (start, mut without) = (now_millis(), now_millis());
    loop {
        let now = now_millis();
        if pane.screen().contains(text) {
            return without as f64;
        }
        assert!(now - start < 60_000, "{text:?} never shows");
        without = now;
        sleep(LOOK);
    }
}
