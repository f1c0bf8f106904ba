//! Running a command in a new tab of the person's terminal.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use amp_mesh_api::Context;
use amp_mesh_protocol::{Address, IoContext, Result, err};

/// A command that is still running after this long is taken to be the new terminal itself.
const FAILS_WITHIN: Duration = Duration::from_secs(2);

/// Each terminal's name, a variable that it sets with the start of the value, and its tab command.
const TERMINALS: [(&str, (&str, &str), &str); 3] = [
    ("kitty", ("KITTY_WINDOW_ID", ""), "kitty @ launch --type=tab --tab-title {name}"),
    ("wezterm", ("WEZTERM_PANE", ""), "wezterm cli spawn --"),
    (
        "iterm2",
        ("LC_TERMINAL", "iTerm2"),
        "osascript -e 'on run argv' -e 'tell application \"iTerm2\" to tell current window to \
         create tab with default profile command (item 1 of argv)' -e 'end run' {command}",
    ),
];

pub(super) async fn open(context: &Context, agent: &Address, command: &Command) -> Result<()> {
    let is_around =
        |(name, start): (&str, &str)| std::env::var(name).is_ok_and(|it| it.starts_with(start));
    let template = match context.config.attach.tab.as_deref().map(str::trim) {
        Some(set) => {
            Some(TERMINALS.iter().find(|it| it.0.eq_ignore_ascii_case(set)).map_or(set, |it| it.2))
        }
        None => TERMINALS.iter().find(|it| is_around(it.1)).map(|it| it.2),
    };
    let words = template.and_then(|template| expand(template, agent, command));
    let Some([program, arguments @ ..]) = words.as_deref() else {
        let cause = match template {
            Some(_) => "attach.tab is not a command",
            None => "amp does not know this terminal",
        };
        return Err(err!(BadConfig, "{cause}").hint(
            "under [attach] in config.toml, set tab to kitty, wezterm, iterm2, or a command such as \"xterm -e\"",
        ));
    };
    let mut opener = tokio::process::Command::new(program);
    opener.args(arguments).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let ending = opener.spawn().cannot("run", Path::new(program))?.wait_with_output();
    match tokio::time::timeout(FAILS_WITHIN, ending).await {
        Ok(Ok(output)) if !output.status.success() => {
            let said = String::from_utf8_lossy(&output.stderr);
            Err(err!(Other, "{program} opened no tab: {}", said.trim())
                .hint("kitty needs allow_remote_control, and inside tmux listen_on; attach.tab sets the command"))
        }
        _ => Ok(()),
    }
}

/// Fills in a template. `{command}` becomes one quoted line; without it, the command is appended.
fn expand(template: &str, agent: &Address, command: &Command) -> Option<Vec<String>> {
    // The terminal may pass on the variables of the tmux that we are in.
    let mut own = Vec::from(["env", "-u", "TMUX"].map(String::from));
    own.push(command.get_program().to_string_lossy().into());
    own.extend(command.get_args().map(|it| it.to_string_lossy().into()));
    let line = shlex::try_join(own.iter().map(String::as_str)).ok()?;
    let fill =
        |word: String| word.replace("{name}", &agent.to_string()).replace("{command}", &line);
    let words = shlex::split(template).filter(|words| !words.is_empty())?.into_iter().map(fill);
    Some(words.chain(own.into_iter().filter(|_| !template.contains("{command}"))).collect())
}
