//! Provider files, and folders of screens.

use std::fs;
use std::path::Path;
use std::time::Duration;

use amp_mesh_protocol::AgentState::*;
use amp_mesh_protocol::ErrorCode;

use super::{TESTED, builtin, own};
use crate::screen::{Geometry, Screen};
use crate::{Checked, Provider, check, record};

#[test]
fn a_users_file_changes_only_the_keys_that_it_has() {
    let provider = own("claude", "\u{feff}settle = \"40ms\"\r\nerase_key = \"\"\r\n").unwrap();
    assert_eq!(provider.settle(), Duration::from_millis(40));
    assert_eq!((provider.can_erase(), provider.program()), (false, Some("claude")));
    assert!(provider.has_hooks() && provider.has_mcp() && provider.has_busy_rule());

    let wrapper = own("mine", "extends = \"codex\"\nprogram = \"wrapper\"").unwrap();
    assert_eq!((wrapper.name(), wrapper.program()), ("mine", Some("wrapper")));
    assert!(wrapper.bracketed_paste());
}

#[test]
fn a_copy_of_a_built_in_file_loads() {
    for name in Provider::names(Path::new("/nonexistent")) {
        let copy = own("copy", Provider::builtin_source(&name).unwrap().replace('\n', "\r\n"));
        assert_eq!(copy.unwrap().program(), builtin(&name).program());
        assert_eq!(builtin(&name).tested().is_some(), TESTED.contains(&&*name));
    }
}

#[test]
fn markers_come_from_every_file_and_a_users_list_replaces_ours() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("codex.toml"), "\u{feff}unset_env = ['MINE']").unwrap();
    fs::write(dir.path().join("claude.toml"), "settle = '1s'").unwrap();
    let markers = Provider::markers(dir.path());
    let listed =
        ["MINE", "CLAUDECODE", "OPENCODE", "CODEX_CI"].map(|it| markers.contains(&it.into()));
    assert_eq!(listed, [true, true, true, false]);
}

#[test]
fn a_file_can_describe_a_plain_prompt() {
    for name in ["repl", "claude"] {
        let provider = own(name, "idle = '^>>>$'\nraw = true").unwrap();
        assert_eq!(provider.read(&Screen::sketch(40, ">>> ‸")).state, Idle);
        assert!(provider.is_raw() && !provider.has_busy_rule());
    }
}

#[test]
fn a_broken_file_is_named_with_line_and_key() {
    let cases: [(&[u8], &str); 11] = [
        (b"\nsetle = '1s'", ", line 2, key `setle`: unknown key `setle`"),
        (b"idle = '('", ", line 1, key `idle`: not a regular expression: unclosed group"),
        (b"settle = 'soon'", ", line 1, key `settle`: \"soon\" is not a duration"),
        (b"settle = '500000000000y'", ", line 1, key `settle`: \"500000000000y\" is not a"),
        (b"raw = 'yes'", ", line 1, key `raw`: invalid type"),
        (
            b"[[rule]]\nstate = 'idle'\nwhy = ''\nbelow = '['",
            ", line 4, key `below`: not a regular",
        ),
        (b"\n[[rule]]\nstate = 'idle'", ", line 2, key `rule`: missing key `why`"),
        (b"launch = '''\n-a\n{{ args | }}'''", ", line 3, key `launch`: syntax error"),
        (b"[hooks]\nanswer = '{{'", ", line 2, key `answer`: syntax error"),
        (b"extends = 'nobody'", ", line 1, key `extends`: no built-in provider"),
        (b"raw = true\n# \xff", ", line 2: the text is not UTF-8"),
    ];
    for (source, wanted) in cases {
        let error = own("claude", source).unwrap_err();
        assert!(error.message.contains(&format!("claude.toml{wanted}")), "{error}");
        assert!(error.code == ErrorCode::BadConfig && error.hint.is_some());
    }
    assert_eq!(own("x", "setttle = 1").unwrap_err().hint.unwrap(), r#"did you mean "settle"?"#);
}

#[test]
fn a_provider_that_could_never_be_idle_is_refused() {
    assert!(own("x", "").unwrap_err().message.ends_with("a [box] and [[rule]] tables"));
    let error = own("claude", "[[rule]]\nstate = 'busy'\nwhy = ''").unwrap_err();
    assert!(error.message.ends_with("so mail would never be typed"));
}

#[test]
fn names_are_listed_and_suggested() {
    let dir = tempfile::tempdir().unwrap();
    for file in ["able.toml", "claude.toml", "notes.txt", ".#lock.toml"] {
        fs::write(dir.path().join(file), "").unwrap();
    }
    let (builtin, all) = (Provider::names(Path::new("/nonexistent")), Provider::names(dir.path()));
    assert_eq!(builtin[..TESTED.len()], TESTED);
    assert_eq!(all, [builtin, vec!["able".into()]].concat());
    let error = Provider::load("cluade", dir.path()).unwrap_err();
    assert_eq!(error.hint.unwrap(), r#"did you mean "claude"?"#);
    assert_eq!(Provider::load("../claude", dir.path()).unwrap_err().code, ErrorCode::InvalidInput);
}

#[test]
fn recorded_screens_are_checked_and_a_label_is_replaced() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path().join("new");
    let geometry = Geometry { cols: 9, cursor_x: 2, title: "a\tb".into(), ..Geometry::default() };
    record(&dir, "one", Busy, "old\n", &geometry).unwrap();
    record(&dir, "two", Idle, "printing\n", &geometry).unwrap();
    record(&dir, "one", Idle, "\x1b[1m>\n", &geometry).unwrap();
    assert_eq!(fs::read_to_string(dir.join("one.txt")).unwrap(), ">\n");
    assert!(record(&dir, "../out", Idle, "", &geometry).is_err());

    let checked = check(&own("x", "idle = '^>$'").unwrap(), &dir).unwrap();
    let found: Vec<_> = checked.iter().map(|it| (&*it.name, it.got, it.is_mistake())).collect();
    assert_eq!(found, [("one", Idle, false), ("two", Unknown, true)]);
}

#[test]
fn an_index_from_a_spreadsheet_reads_and_a_wrong_one_names_its_line() {
    let dir = tempfile::tempdir().unwrap();
    let provider = own("x", "idle = '^>$'").unwrap();
    let header =
        "\u{feff}state\tname\tcursor_y\tcursor_x\tcols\trows\tcursor_visible\ttitle\r\n\r\n";
    let with = |row: &str| {
        fs::write(dir.path().join("index.tsv"), format!("{header}{row}\r\n")).unwrap();
        check(&provider, dir.path())
    };
    fs::write(dir.path().join("a.txt"), "\u{feff}hello\r\n>\r\n").unwrap();
    assert_eq!(with("idle\ta\t1\t2\t80\t24\t1").unwrap()[0].got, Idle);
    let error = with("idle\ta\tone\t2\t80\t24\t1").unwrap_err();
    assert!(error.message.ends_with("index.tsv, line 3: `cursor_y` cannot be \"one\""));
    assert!(with("idle\tb\t1\t2\t80\t24\t1").unwrap_err().message.contains("b.ansi"));
    assert!(with("").unwrap_err().message.ends_with("no screen is listed"));
}

#[test]
fn only_confusion_about_idle_is_a_mistake() {
    for (expected, got, mistake) in [
        (Idle, Unknown, true),
        (Busy, Idle, true),
        (Busy, Draft, false),
        (Starting, Idle, false),
        (Exited, Idle, false),
    ] {
        let checked = Checked { name: String::new(), expected, got, rule: String::new() };
        assert_eq!(checked.is_mistake(), mistake, "{expected} read as {got}");
    }
}
