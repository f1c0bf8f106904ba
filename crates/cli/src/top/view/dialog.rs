//! A page over the panels, or a question in place of the footer.

use amp_mesh_protocol::neutralise;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Margin, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, BorderType, Clear, Padding, Paragraph};
use tui_input::Input;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::{ACCENT, hints};
use crate::top::command::Question;
use crate::top::keys::takes_an_answer;
use crate::top::model::{Dialog, Model, Page};

/// The border and the padding, on both sides.
const FRAME_COLS: u16 = 4;

pub(super) fn draw(frame: &mut Frame, model: &mut Model, body: Rect, footer: Rect) {
    let Some(dialog) = &mut model.dialog else { return };
    frame.render_widget(Clear, footer);
    match dialog {
        Dialog::Prompt(question, input) => draw_prompt(frame, question, input, footer),
        Dialog::Confirm(question, _) => {
            let mut line = hints(&[("y", "yes"), ("Esc", "cancel")]);
            line.spans.insert(0, format!("{question}  ").bold());
            frame.render_widget(line, footer);
        }
        Dialog::Page(page) => {
            let ways = page.request.iter().flat_map(|it| {
                [
                    (it.accepts.approve, ("y", "approve")),
                    (it.accepts.deny, ("n", "deny")),
                    (takes_an_answer(it), ("s", "answer")),
                ]
            });
            let verdicts = ways.filter(|it| it.0).map(|it| it.1);
            let keys = Vec::from_iter(verdicts.chain([("↑↓", "scroll"), ("Esc", "close")]));
            frame.render_widget(hints(&keys), footer);
            draw_page(frame, page, body);
        }
    }
}

fn draw_prompt(frame: &mut Frame, question: &Question, input: &Input, area: Rect) {
    let (label, example) = match question {
        Question::Send(to) => (format!("To {to}: "), "Enter sends, Esc cancels"),
        Question::Reply(_, to) => (format!("Answer {to}: "), "Enter sends, Esc cancels"),
        Question::Spawn => {
            ("amp spawn ".into(), "NAME and flags, such as: coder --profile developer")
        }
        Question::Answer(_) => ("Answer: ".into(), "An option's number, or your own words"),
        Question::Deny(_) => ("Deny, because: ".into(), "Enter denies, with or without a reason"),
    };
    let [left, field] = Layout::horizontal([Length(label.width() as u16), Fill(1)]).areas(area);
    frame.render_widget(label.fg(ACCENT).bold(), left);
    let shown = |text: String| neutralise(&text).replace('\n', "↵").replace('\t', " ");
    let (chars, cursor) = (input.value().chars(), input.cursor());
    let before = shown(chars.clone().take(cursor).collect());
    let mut room = usize::from(field.width.saturating_sub(1));
    let hidden = before.char_indices().rfind(|(_, ch)| {
        let left = room.checked_sub(ch.width().unwrap_or(0));
        room = left.unwrap_or(room);
        left.is_none()
    });
    let before = &before[hidden.map_or(0, |(index, ch)| index + ch.len_utf8())..];
    let after = shown(chars.skip(cursor).collect());
    match input.value() {
        "" => frame.render_widget(example.dim(), field),
        _ => frame.render_widget(Line::from(format!("{before}{after}")), field),
    }
    frame.set_cursor_position((field.x + before.width() as u16, field.y));
}

fn draw_page(frame: &mut Frame, page: &mut Page, body: Rect) {
    let room = body.width.saturating_sub(FRAME_COLS).max(2);
    if page.wrapped.0 != room {
        let is_diff = page.text.starts_with("diff --git ");
        let text = neutralise(&page.text).replace('\t', "    ");
        let rows = text.lines().flat_map(|line| {
            let style = if is_diff { diff_style(line) } else { Style::new() };
            wrap(line, room.into()).into_iter().map(move |row| Line::styled(row.to_owned(), style))
        });
        page.wrapped = (room, rows.collect());
    }
    let rows = &page.wrapped.1;
    let height = rows.len().min(body.height.saturating_sub(2).into());
    page.scroll = page.scroll.min(rows.len() - height);
    let scrolls = height < rows.len();
    let widest =
        if scrolls { room.into() } else { rows.iter().map(Line::width).max().unwrap_or(0) };
    let width = widest.max(page.title.len() + 2) as u16 + FRAME_COLS;
    let area = body.centered(Length(width), Length(height as u16 + 2));
    let mut block = Block::bordered().border_type(BorderType::Rounded).border_style(ACCENT);
    block = block.padding(Padding::horizontal(1)).title(format!(" {} ", page.title).bold());
    if scrolls {
        let place = format!(" {} of {} rows ", page.scroll + height, rows.len());
        block = block.title_bottom(Line::from(place).right_aligned());
    }
    frame.render_widget(Clear, area.outer(Margin::new(1, 0)).intersection(body));
    frame.render_widget(Paragraph::new(rows[page.scroll..][..height].to_vec()).block(block), area);
}

fn diff_style(line: &str) -> Style {
    match line.as_bytes() {
        [b'd', ..] | [b'+', b'+', b'+', ..] | [b'-', b'-', b'-', ..] => Style::new().bold(),
        [b'+', ..] => Style::new().green(),
        [b'-', ..] => Style::new().red(),
        [b'@', ..] => Style::new().cyan(),
        _ => Style::new(),
    }
}

/// ratatui wraps too, but does not say into how many rows, which scrolling must know.
fn wrap(mut line: &str, width: usize) -> Vec<&str> {
    let mut rows = Vec::new();
    loop {
        let mut used = 0;
        let overflow = line.char_indices().find(|(_, ch)| {
            used += ch.width().unwrap_or(0);
            used > width
        });
        let Some((end @ 1.., _)) = overflow else { break };
        let blank = line[..end].rfind(' ').filter(|blank| *blank > end / 2);
        let (row, rest) = line.split_at(blank.map_or(end, |blank| blank + 1));
        rows.push(row);
        line = rest;
    }
    rows.push(line);
    rows
}
