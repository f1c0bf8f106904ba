//! The selected agent's pane.

use crate::print;
use amp_mesh_monitor::{Colour, Picture};
use amp_mesh_sidecar::agent::Workplace;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Wrap};

use super::{cell_text, lists, panel};
use crate::top::model::Model;

pub(super) fn draw(frame: &mut Frame, model: &Model, area: Rect) {
    let Some(agent) = model.agent() else { return };
    let Workplace { project, directory, branch } = agent.workplace.clone();
    let (project, directory) =
        (project.map(|it| it.name.to_string()), directory.as_deref().map(print::path));
    let facts = [agent.overview.provider.clone(), project, branch, directory].into_iter().flatten();
    let facts = facts.map(|it| format!(" · {}", cell_text(&it)).dim());
    let area = panel(frame, area, lists::address(&agent.address).into_iter().chain(facts));
    let lines = match (&model.picture, model.request_about(&agent.address)) {
        (Some(Ok(picture)), _) => {
            return frame.render_widget(Paragraph::new(rows(picture, area.height)), area);
        }
        (Some(Err(error)), _) => [&error.message].into_iter().chain(&error.hint).collect(),
        (None, Some(request)) => vec![&request.text],
        (None, None) if model.previewed().is_some() => Vec::new(),
        (None, None) => vec![&agent.overview.rule, &agent.overview.advice],
    };
    let lines = Vec::from_iter(lines.into_iter().map(|line| Line::from(cell_text(line).dim())));
    frame.render_widget(Paragraph::new(lines).wrap(Wrap { trim: true }), area);
}

/// The pane's last rows. If room is short, blank rows are dropped first, since a CLI has many.
fn rows(picture: &Picture, height: u16) -> Vec<Line<'_>> {
    let mut spare = picture.rows.len().saturating_sub(height.into());
    let mut rows = Vec::from_iter(picture.rows.iter().filter(|row| {
        let goes = row.is_empty() && spare > 0;
        spare -= usize::from(goes);
        !goes
    }));
    rows.drain(..spare);
    rows.into_iter().map(|row| row.iter().map(span).collect()).collect()
}

fn span(span: &amp_mesh_monitor::Span) -> Span<'_> {
    let colour = |colour| match colour {
        Colour::Indexed(index) => Color::Indexed(index),
        Colour::Rgb(red, green, blue) => Color::Rgb(red, green, blue),
    };
    let mut style = Style { fg: span.fg.map(colour), bg: span.bg.map(colour), ..Style::new() };
    for (is_on, modifier) in [
        (span.bold, Modifier::BOLD),
        (span.dim, Modifier::DIM),
        (span.italic, Modifier::ITALIC),
        (span.underline, Modifier::UNDERLINED),
        (span.inverse, Modifier::REVERSED),
    ] {
        style.add_modifier.set(modifier, is_on);
    }
    Span::styled(&span.text, style)
}
