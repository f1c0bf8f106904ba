//! A pane as rows of styled text. No escape sequence gets past here.

use std::num::NonZeroU16;

use amp_mesh_host::Home;
use amp_mesh_mailbox::status_feed::StatusFeed;
use amp_mesh_mailbox::{Capture, Client};
use amp_mesh_net::api::Call;
use amp_mesh_protocol::{Address, Result, neutralise};
use serde::Serialize;

use crate::hosts::call;

/// A larger pane, or another host's claim of one, is cut to this.
const MOST_COLS: u16 = 500;
const MOST_ROWS: u16 = 200;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Picture {
    /// Changes whenever the picture does.
    pub version: u32,
    pub cols: u16,
    /// Blank rows at the end are left out.
    pub rows: Vec<Vec<Span>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Span {
    pub text: String,
    /// How many columns it takes.
    pub width: u16,
    pub fg: Option<Colour>,
    pub bg: Option<Colour>,
    pub bold: bool,
    pub dim: bool,
    pub italic: bool,
    pub underline: bool,
    pub inverse: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Colour {
    /// One of a terminal's 256 colours.
    Indexed(u8),
    Rgb(u8, u8, u8),
}

impl Span {
    /// An empty span in the style of `cell`.
    fn like(cell: &vt100::Cell) -> Self {
        let colour = |colour| match colour {
            vt100::Color::Default => None,
            vt100::Color::Idx(index) => Some(Colour::Indexed(index)),
            vt100::Color::Rgb(red, green, blue) => Some(Colour::Rgb(red, green, blue)),
        };
        Self {
            fg: colour(cell.fgcolor()),
            bg: colour(cell.bgcolor()),
            bold: cell.bold(),
            dim: cell.dim(),
            italic: cell.italic(),
            underline: cell.underline(),
            inverse: cell.inverse(),
            ..Self::default()
        }
    }

    fn is_blank(&self) -> bool {
        self.bg.is_none() && !self.inverse && self.text.trim().is_empty()
    }
}

impl From<Capture> for Picture {
    fn from(Capture { version, cols, rows, ansi }: Capture) -> Self {
        let size =
            |asked: u16, most| NonZeroU16::new(asked.clamp(2, most)).unwrap_or(NonZeroU16::MIN);
        let (cols, height) = (size(cols, MOST_COLS), size(rows, MOST_ROWS));
        let mut terminal = vt100::Parser::new(height, cols, 0);
        terminal.process(ansi.strip_suffix('\n').unwrap_or(&ansi).replace('\n', "\r\n").as_bytes());
        let screen = terminal.screen();
        let cells = |y| (0..cols.get()).filter_map(move |x| screen.cell(y, x));
        let mut rows = Vec::from_iter((0..height.get()).map(|y| spans(cells(y))));
        while rows.pop_if(|row| row.is_empty()).is_some() {}
        Self { version, cols: cols.get(), rows }
    }
}

fn spans<'a>(cells: impl Iterator<Item = &'a vt100::Cell>) -> Vec<Span> {
    let (mut spans, mut look) = (Vec::<Span>::new(), None);
    for cell in cells.filter(|cell| !cell.is_wide_continuation()) {
        if look.replace(Span::like(cell)) != look {
            spans.push(Span::like(cell));
        }
        if let Some(span) = spans.last_mut() {
            span.text.push_str(if cell.has_contents() { cell.contents() } else { " " });
            span.width += if cell.is_wide() { 2 } else { 1 };
        }
    }
    while spans.pop_if(|span| span.is_blank()).is_some() {}
    spans.into_iter().map(|span| Span { text: neutralise(&span.text), ..span }).collect()
}

/// Follows an agent's pane. The sidecar captures the pane only while [`next`](Self::next) waits.
pub struct Viewer {
    home: Home,
    agent: Address,
    mailbox: Client,
    known: Option<u32>,
}

impl Viewer {
    pub fn new(home: &Home, agent: Address, known: Option<u32>) -> Self {
        Self { home: home.clone(), mailbox: Client::impatient(home, &agent.name), agent, known }
    }

    /// Waits for the screen to change, and gives up after some seconds. Cancel-safe.
    pub async fn next(&mut self) -> Result<Option<Picture>> {
        let capture = match &self.agent.host {
            Some(host) => {
                let screen = Call::Screen { name: self.agent.name.clone(), known: self.known };
                call(&self.home, host, screen).await?
            }
            None => {
                let waiting =
                    tokio::time::timeout(StatusFeed::HEARTBEAT, self.mailbox.screen(self.known));
                waiting.await.ok().transpose()?
            }
        };
        self.known = capture.as_ref().map(|it: &Capture| it.version).or(self.known);
        Ok(capture.map(Picture::from))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colours_are_kept_and_every_other_sequence_is_gone() {
        let ansi = "\x1b[1;31mred\x1b[0m 日本\x1b]52;c;eA==\x07\x1b]8;;http://x\x1b\\a\u{202e}b\n\x1b[48;2;1;2;3m \x1b[m\n\n";
        let Picture { rows, .. } = Capture::new(12, 3, ansi.into()).into();
        let red = Span {
            text: "red".into(),
            width: 3,
            fg: Some(Colour::Indexed(1)),
            bold: true,
            ..Span::default()
        };
        assert_eq!(
            (&rows[0][0], rows[0][1].text.trim_end(), rows[0][1].width),
            (&red, " 日本ab", 9)
        );
        assert_eq!((rows.len(), rows[1][0].bg), (2, Some(Colour::Rgb(1, 2, 3))));
        for size in [0, u16::MAX] {
            assert!(Picture::from(Capture::new(size, size, ansi.into())).cols <= MOST_COLS);
        }
    }
}
