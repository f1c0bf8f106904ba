//! `amp demo` works with no set-up, and leaves no trace.

use amp_mesh_tests::process::Process;
use amp_mesh_tests::{Lab, assert_has, files_under, until};

fn assert_no_trace(lab: &Lab, baseline: &[Process]) {
    until("the demo's processes are gone", || lab.processes() == baseline);
    let mut files = ["amp", "work", "user", "tmp"].map(|dir| files_under(&lab.path(dir))).concat();
    files.retain(|file| !file.ends_with("default"));
    assert!(files.is_empty(), "{files:?}");
}

#[test]
fn without_a_terminal_the_demo_prints_the_exchange() {
    let lab = Lab::new();
    lab.require("python3");
    let output = lab.amp("demo").ok();
    for part in ["scripted", "python", "delivered"] {
        assert_has(output.to_lowercase(), part);
    }
    assert_no_trace(&lab, &[]);
}

#[test]
fn in_a_terminal_the_demo_shows_panes_side_by_side() {
    let lab = Lab::new();
    lab.require("python3");
    let terminal = lab.shell("terminal", "ready$ ");
    let baseline = lab.processes();
    terminal.enter("amp demo; echo \"ended with $?\"");
    for part in ["│", ">>>", "scripted"] {
        terminal.await_text(part);
    }
    terminal.await_text("ended with 0");
    assert_no_trace(&lab, &baseline);
}
