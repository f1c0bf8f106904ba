//! The look of Claude Code: a full screen, with an input box between two rules.

use amp_mesh_tests::fake::{Dialog, Recording};

use crate::agent::{Line, View};

const PERMISSION: &str = " Bash command\n\n touch made.txt\n\n Do you want to proceed?\n ❯ 1. Yes\n   2. No\n\n tab to amend · esc to cancel";
const OVER_THE_BOX: &str =
    " Do you want to proceed?\n ❯ 1. Yes\n   2. No\n\n  Send or clear your message to answer";
const SURVEY: &str = " How are we doing?\n\n * fine\n   reinstall everything";

pub(crate) fn screen(view: &View, columns: usize, rows: usize) -> Recording {
    let mut lines = Vec::new();
    for line in &view.transcript {
        lines.extend(match line {
            Line::Prompt(text) => wrap("❯ ", text, columns),
            Line::Answer(text) => wrap("● ", text, columns),
        });
        lines.push(String::new());
    }
    if view.busy_marker {
        lines.extend(["✢ Leavening…".into(), String::new()]);
    }
    let rule = "─".repeat(columns);
    if view.overlay {
        lines.extend([rule.as_str()].into_iter().chain(OVER_THE_BOX.lines()).map(str::to_owned));
    }
    lines.push(rule.clone());

    let (x, y);
    if let Some(dialog) = view.dialog {
        let text = if matches!(dialog, Dialog::Known) { PERMISSION } else { SURVEY };
        lines.extend(text.lines().map(str::to_owned));
        (x, y) = (
            1,
            lines
                .iter()
                .rposition(|line| line.starts_with(" ❯") || line.starts_with(" *"))
                .unwrap(),
        );
    } else {
        let input = wrap("❯\u{a0}", &view.input, columns);
        (x, y) = (input.last().unwrap().chars().count(), lines.len() + input.len() - 1);
        let suggesting = view.input.is_empty() && !view.ghost.is_empty();
        lines.extend(if suggesting { ghost(&view.ghost, columns) } else { input });
        lines.extend([rule, footer(view, columns)]);
        lines.extend((0..view.extra_footer).map(|row| format!("  status line {row}")));
    }

    // The box sits at the bottom, however much is above it.
    let below_cursor = lines.len() - y;
    let mut shown = vec![String::new(); rows.saturating_sub(lines.len())];
    shown.extend(lines.split_off(lines.len().saturating_sub(rows)));
    Recording {
        ansi: shown.join("\n"),
        title: "✳ Claude Code".into(),
        cursor: (x as u16, rows.saturating_sub(below_cursor) as u16),
        cursor_visible: false,
    }
}

/// Faint, but for the first character, which doubles as the cursor.
fn ghost(text: &str, columns: usize) -> Vec<String> {
    let style = |(row, line): (usize, &String)| {
        let mut chars = line.chars();
        let margin: String = chars.by_ref().take(2).collect();
        let cursor: String = chars.by_ref().take(usize::from(row == 0)).collect();
        format!("{margin}\x1b[7m{cursor}\x1b[0;2m{}\x1b[0m", chars.as_str())
    };
    wrap("❯\u{a0}", text, columns).iter().enumerate().map(style).collect()
}

fn footer(view: &View, columns: usize) -> String {
    let hint = match (view.input.is_empty(), view.busy_marker) {
        (false, _) => "",
        (true, true) => " · esc to interrupt",
        (true, false) => " · ? for shortcuts",
    };
    format!("  ⏸ manual mode on{hint}").chars().take(columns - 1).collect()
}

/// Breaks lines itself, as Claude Code does, and indents all rows but the first.
fn wrap(marker: &str, text: &str, columns: usize) -> Vec<String> {
    let mut rows = Vec::new();
    for line in text.replace('\t', "    ").split('\n') {
        let mut row = String::new();
        let mut width = 0;
        for c in line.chars() {
            let cells = if c >= '\u{2e80}' { 2 } else { 1 };
            if width + cells > columns - 3 {
                rows.push(std::mem::take(&mut row));
                width = 0;
            }
            row.push(c);
            width += cells;
        }
        rows.push(row);
    }
    let margins = [marker].into_iter().chain(std::iter::repeat("  "));
    margins.zip(rows).map(|(margin, row)| format!("{margin}{row}")).collect()
}
