use amp_mesh_protocol::AgentState::*;
use amp_mesh_protocol::{AgentState, ErrorCode};

use crate::Holds::*;
use crate::screen::Screen;
use crate::{Holds, Patterns, Provider};

const END: &str = "[amp end 0123456789]";

fn provider(idle: &str) -> Provider {
    let (busy, blocked) = (Some("Working".into()), Some(r"\(y/n\) $".into()));
    Provider::plain(&Patterns { idle: idle.into(), busy, blocked, ..Patterns::default() }).unwrap()
}

fn read(idle: &str, screen: &str) -> AgentState {
    provider(idle).read(&Screen::sketch(40, screen)).state
}

/// `END` in either text stands for a trailer.
fn inspect(typed: &str, screen: &str) -> (AgentState, Holds) {
    let screen = Screen::sketch(40, &screen.replace("END", END));
    let (reading, holds) = provider("^>$").inspect(&screen, &typed.replace("END", END));
    (reading.state, holds)
}

#[test]
fn an_empty_prompt_is_idle_however_the_pattern_is_written() {
    for (idle, screen) in [
        ("^>$", "> ‸"),
        ("^> $", "> ‸"),
        ("^>", ">>> ‸"),
        ("^>", ">>>‸"),
        ("^db", "db=#‸"),
        (r"\$$", "(venv) 日本:~$ ‸"),
        ("^>$", "> ‸\x1b[2mtry this"),
        ("^>$", "> ‸\x1b[7mt\x1b[0;2mry this"),
        ("^> try this$", "> ‸\x1b[2mtry this"),
        ("^>$", "\x1b[2m> ‸"),
        ("> $", "│ > ‸      │"),
        ("^>    $", ">    ‸"),
        ("^$", "output\n‸"),
    ] {
        assert_eq!(read(idle, screen), Idle, "{idle} on {screen}");
    }
}

#[test]
fn a_draft_is_never_idle_however_the_pattern_is_written() {
    for (idle, screen) in [
        ("^>", "> half‸"),
        ("^>", ">half‸"),
        ("^>", ">!‸"),
        ("^> ", "> !‸"),
        ("^>$", "> half‸"),
        ("^>.*", "> half‸"),
        ("> $", "> ‸half"),
        ("> $", "> ‸\x1b[7mh\x1b[0malf"),
        (r"\$$", "~$ echo $‸"),
        ("^>$", ">      ‸"),
        ("^> +$", ">      ‸"),
        ("^│ >", "│ > half‸  │"),
    ] {
        assert_eq!(read(idle, screen), Draft, "{idle} on {screen}");
    }
    assert_eq!(read("^>$", "> \nprinting‸"), Unknown);
}

#[test]
fn beside_a_prompt_only_the_live_region_counts() {
    assert_eq!(read("^>$", "Working\n\n────\n> ‸"), Busy);
    assert_eq!(read("^>$", "> ‸\n────\nWorking"), Busy);
    assert_eq!(read("^>$", "Delete? (y/n)\n> ‸"), Blocked);
    assert_eq!(read("^>$", "Working\nDelete? (y/n)\ndone\n> ‸"), Idle);
    assert_eq!(read("^>$", &format!("> Working {END}\n> ‸")), Idle);
}

#[test]
fn without_a_prompt_the_latest_sign_names_the_state() {
    assert_eq!(read("^>$", "Delete? (y/n)\nWorking\none\ntwo\n‸"), Busy);
    assert_eq!(read("^>$", "Working\nDelete? (y/n) ‸"), Blocked);
}

#[test]
fn our_text_is_ours_while_the_cursor_follows_it() {
    assert_eq!(inspect("hi END", "> hi END‸"), (Draft, Ours));
    assert_eq!(inspect("hi END", "> hi [amp end 01234\n56789]‸"), (Draft, Ours));
    assert_eq!(inspect("hi END", "│ > hi       │\n│ END‸ │"), (Draft, Ours));
    assert_eq!(inspect("one\ntwo\nEND", "> one\n. two\n. END‸"), (Draft, Ours));
    assert_eq!(inspect("scrolled away\nhi END", "hi END‸"), (Draft, Ours));
    assert_eq!(inspect("hi END", "> hi END‸\x1b[2m more"), (Draft, Ours));
}

#[test]
fn our_own_words_name_no_state() {
    let typed = "Working\nsure? (y/n) \nEND";
    assert_eq!(inspect(typed, "> Working\nsure? (y/n)\nEND‸"), (Draft, Ours));
    assert_eq!(inspect(typed, "> Working\nsure? (y/n)\nEND\n‸").0, Unknown);
    assert_eq!(inspect(typed, "> Working\nsur‸"), (Unknown, Absent));
    assert_eq!(inspect(typed, "Working\n> Working\nsure? (y/n)\nEND‸"), (Busy, Ours));
    assert_eq!(inspect("hi END", "> hi END‸\nDelete? (y/n)"), (Blocked, Ours));
}

#[test]
fn anything_beside_our_text_spoils_it() {
    for screen in [
        "> rm hi END‸",
        "> !hi END‸",
        ">rm hi END‸",
        "> hi ENDx‸",
        "> hi END ‸",
        "> hi END‸x",
        "> h‸i END",
        "Password: hi END‸",
        "> hi END and then some mo\nre‸",
    ] {
        assert_eq!(inspect("hi END", screen).1, Mixed, "{screen}");
    }
    assert_eq!(inspect("hi END", "Delete? (y/n) hi END‸"), (Blocked, Mixed));
}

#[test]
fn the_right_edge_is_told_apart() {
    let typed = "seventeen letters END";
    assert_eq!(inspect(typed, "> seventeen letters END‸"), (Draft, Ours));
    assert_eq!(inspect(typed, "> seventeen letters END\n‸"), (Draft, AtMargin));
    assert_eq!(inspect("hi END", "> hi END\n‸").1, Passed { answered: false });
}

#[test]
fn text_above_the_cursor_has_passed() {
    assert_eq!(inspect("hi END", "> hi END\n> ‸"), (Idle, Passed { answered: false }));
    assert_eq!(inspect("hi END", "> hi END\ngot hi END\n> ‸"), (Idle, Passed { answered: true }));
    assert_eq!(inspect("hi END", "> hi END\nWorking‸"), (Busy, Passed { answered: false }));
    assert_eq!(inspect("hi END", "> hi [amp end 9876543210]\n> ‸"), (Idle, Absent));
}

#[test]
fn raw_text_is_found_by_its_last_line() {
    assert_eq!(inspect("1", "> 1\n1\n> 1‸"), (Draft, Ours));
    assert_eq!(inspect("1", "> 1\n1\n> ‸"), (Idle, Passed { answered: true }));
    assert_eq!(inspect("1", "version 1 is out\n> ‸"), (Idle, Absent));
    assert_eq!(inspect("if x:\n  y ", "> if x:\n.   y ‸"), (Draft, Ours));
    assert_eq!(inspect("ls", "> tools‸").1, Mixed);
    assert_eq!(inspect(">", "> ‸"), (Idle, Absent));
    assert_eq!(inspect("", "> ‸"), (Idle, Absent));
}

#[test]
fn a_closing_blank_line_is_ours_up_to_the_continuation_prompt() {
    let typed = "if x:\n  y\n";
    assert_eq!(inspect(typed, "> if x:\n.   y\n. ‸"), (Draft, Ours));
    assert_eq!(inspect(typed, "> if x:\n.   y\n. z‸"), (Draft, Mixed));
    assert_eq!(inspect(typed, "> if x:\n.   y\n.\n> ‸"), (Idle, Passed { answered: true }));
}

#[test]
fn a_preview_has_no_suggestion() {
    let screen = Screen::sketch(40, "\x1b[2mhistory\x1b[0m\n> ‸\x1b[2mdelete it all");
    assert_eq!(provider("^>$").preview(&screen), "history\n>");
}

#[test]
fn a_bad_pattern_is_a_usage_error_that_names_its_flag() {
    let patterns = Patterns { idle: ">".into(), busy: Some("(".into()), ..Patterns::default() };
    let error = Provider::plain(&patterns).unwrap_err();
    assert_eq!(error.code, ErrorCode::Usage);
    assert_eq!(error.message, "--busy is not a regular expression: unclosed group");
    assert_eq!(Provider::plain(&Patterns::default()).unwrap_err().code, ErrorCode::Usage);
}
