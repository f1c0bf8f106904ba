//! Completions in real shells, and the manual pages.

use amp_mesh_tests::{Json, Lab, assert_has, assert_lacks};

#[test]
fn tab_completes_commands_flags_and_names_and_starts_no_broker() {
    let lab = Lab::new();
    lab.fake("zebra-agent", &[]);
    lab.amp("down").ok();
    for (shell, options, setup) in [
        ("bash", "--norc", "source <(amp completions bash)"),
        ("zsh", "-f", "autoload compinit && compinit -u && source <(amp completions zsh)"),
        ("fish", "--no-config", "amp completions fish | source"),
    ] {
        lab.require(shell);
        let terminal = lab.session(shell, &[shell, options]);
        terminal.enter(&format!("{setup}; printf 'lo%s\\n' aded"));
        terminal.await_text("loaded");
        for (typed, completed) in [
            ("amp withd", "amp withdraw"),
            ("amp send zeb", "amp send zebra-agent"),
            ("amp why zeb", "amp why zebra-agent"),
            ("amp handoff superv", "amp handoff supervisor"),
            ("amp send a b --priority ur", "--priority urgent"),
            ("amp log --foll", "amp log --follow"),
            ("amp spawn x --provider openc", "--provider opencode"),
        ] {
            terminal.type_text(typed);
            terminal.press("Tab");
            terminal.await_text(completed);
            terminal.press("C-u");
        }
    }
    assert_eq!(lab.processes_with(" broker "), []);
}

#[test]
fn each_command_has_a_manual_page_that_renders() {
    let lab = Lab::new();
    lab.require("groff");
    let pages = lab.amp("man pages").json();
    assert_lacks(pages.to_string(), "sidecar");
    for name in lab.amp("commands").json().column("name") {
        assert!(lab.path(&format!("work/pages/amp-{name}.1")).exists(), "{name}");
    }
    let page = lab.run("groff -man -Tascii -P-cbou -wall pages/amp-task-add.1").exits(0);
    assert_eq!(page.stderr, "");
    for part in ["amp task add", "--after", "EXAMPLES", "amp task add 'document it' --after"] {
        assert_has(&page.stdout, part);
    }
}
