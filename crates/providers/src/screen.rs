//! A captured pane: its characters, where they stand and how they are drawn.

use unicode_width::UnicodeWidthChar;

pub(crate) const TAB_STOP: u16 = 8;

/// What tmux says about a pane besides its text. Positions count from zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Geometry {
    pub cols: u16,
    pub rows: u16,
    pub cursor_x: u16,
    pub cursor_y: u16,
    pub cursor_visible: bool,
    pub title: String,
}

/// The attributes that tell a hint from what a person typed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pen {
    pub(crate) dim: bool,
    pub(crate) inverse: bool,
    pub(crate) grey: bool,
}

/// One character. A combining one has no width, and a wide one is still one cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cell {
    pub(crate) ch: char,
    pub(crate) col: u16,
    width: u8,
    pub(crate) pen: Pen,
}

impl Cell {
    /// The column after this character.
    pub(crate) fn end(&self) -> u16 {
        self.col.saturating_add(self.width.into())
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.ch.is_whitespace()
    }

    /// Whether this is a box-drawing or block character, from which programs build frames.
    pub(crate) fn is_border(&self) -> bool {
        is_border(self.ch)
    }
}

pub(crate) fn is_border(ch: char) -> bool {
    ('\u{2500}'..='\u{259f}').contains(&ch)
}

/// The characters of `cells` without trailing spaces. A no-break space is part of some prompts,
/// so it stays.
pub(crate) fn text_of(cells: &[Cell]) -> String {
    let end = cells.iter().rposition(|cell| cell.ch != ' ').map_or(0, |last| last + 1);
    cells[..end].iter().map(|cell| cell.ch).collect()
}

/// How many of `cells` the first `bytes` of their text cover.
pub(crate) fn cells_in(cells: &[Cell], bytes: usize) -> usize {
    let mut seen = 0;
    let covered = cells.iter().take_while(|cell| {
        seen += cell.ch.len_utf8();
        seen <= bytes
    });
    covered.count()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Screen {
    rows: Vec<Vec<Cell>>,
    geometry: Geometry,
}

impl Screen {
    /// Reads the output of `capture-pane -p -e`.
    pub fn parse(ansi: &str, geometry: Geometry) -> Self {
        let mut painter = Painter::default();
        vte::Parser::new().advance(&mut painter, ansi.as_bytes());
        if !painter.row.is_empty() {
            painter.end_row();
        }
        Self { rows: painter.rows, geometry }
    }

    pub(crate) fn geometry(&self) -> &Geometry {
        &self.geometry
    }

    /// The plain text, without blanks at the end of a row or blank rows at the end.
    pub fn text(&self) -> String {
        join_trimmed(self.rows.iter().map(|row| text_of(row)))
    }

    pub fn height(&self) -> usize {
        self.rows.len()
    }

    /// A row past the end of the capture is empty.
    pub(crate) fn row(&self, y: usize) -> &[Cell] {
        self.rows.get(y).map_or(&[], Vec::as_slice)
    }

    pub fn line(&self, y: usize) -> String {
        text_of(self.row(y))
    }

    /// The screen with its hidden cursor moved to the last inverse cell, if there is one.
    pub(crate) fn at_drawn_cursor(&self) -> Option<Self> {
        let drawn = |(y, row): (usize, &Vec<Cell>)| {
            Some((row.iter().rfind(|cell| cell.pen.inverse)?.col, u16::try_from(y).ok()?))
        };
        let (cursor_x, cursor_y) = self.rows.iter().enumerate().rev().find_map(drawn)?;
        let geometry = Geometry { cursor_x, cursor_y, ..self.geometry.clone() };
        (!geometry.cursor_visible).then(|| Self { rows: self.rows.clone(), geometry })
    }

    /// Puts dots in place of each row above the cursor that has one of `questions` and its answer.
    #[must_use]
    pub fn without_answered(mut self, questions: &[String]) -> Self {
        for y in (0..self.cursor_y().min(self.height())).filter(|_| !questions.is_empty()) {
            let line = self.line(y);
            if questions.iter().any(|it| line.starts_with(it)) {
                self.rows[y] = Self::parse("...", self.geometry.clone()).row(0).to_vec();
            }
        }
        self
    }

    pub fn cursor_y(&self) -> usize {
        self.geometry.cursor_y.into()
    }

    /// Row `y` with its ghost text blanked. That is dim text from the cursor on, whose first
    /// character is inverse instead where the program draws its own cursor.
    pub(crate) fn solid_row(&self, y: usize) -> Vec<Cell> {
        let cursor = (self.cursor_y(), self.geometry.cursor_x);
        let row = self.row(y);
        let solid = row.iter().enumerate().map(|(index, cell)| {
            let leads_ghost = (y, cell.col) == cursor
                && cell.pen.inverse
                && row[index + 1..].iter().find(|it| !it.is_blank()).is_some_and(is_dim_text);
            let ghost = (y, cell.col) >= cursor && (cell.pen.dim || leads_ghost);
            if ghost { Cell { ch: ' ', ..*cell } } else { *cell }
        });
        solid.collect()
    }
}

fn is_dim_text(cell: &Cell) -> bool {
    cell.pen.dim && !cell.is_border()
}

pub(crate) fn join_trimmed(lines: impl Iterator<Item = String>) -> String {
    let mut text = String::new();
    for line in lines {
        text.push_str(line.trim_end());
        text.push('\n');
    }
    text.truncate(text.trim_end().len());
    text
}

/// Turns the parser's events into rows. The pen carries over from row to row, as in tmux.
#[derive(Default)]
struct Painter {
    rows: Vec<Vec<Cell>>,
    row: Vec<Cell>,
    pen: Pen,
    /// Between SO and SI, letters stand for lines.
    line_drawing: bool,
}

impl Painter {
    fn col(&self) -> u16 {
        self.row.last().map_or(0, Cell::end)
    }

    fn put(&mut self, ch: char, width: u8) {
        self.row.push(Cell { ch, col: self.col(), width, pen: self.pen });
    }

    fn end_row(&mut self) {
        self.rows.push(self.row.drain(..).collect());
    }
}

impl vte::Perform for Painter {
    fn print(&mut self, ch: char) {
        let drawn = "jklmnqtuvwx".chars().zip("┘┐┌└┼─├┤┴┬│".chars());
        let line = self.line_drawing.then(|| drawn.into_iter().find(|(letter, _)| *letter == ch));
        let ch = line.flatten().map_or(ch, |(_, line)| line);
        if let Some(width) = ch.width() {
            self.put(ch, width.min(2) as u8);
        }
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\n' => self.end_row(),
            b'\t' => (self.col() % TAB_STOP..TAB_STOP).for_each(|_| self.put(' ', 1)),
            0x0e | 0x0f => self.line_drawing = byte == 0x0e,
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &vte::Params, private: &[u8], _: bool, action: char) {
        if action != 'm' || !private.is_empty() {
            return;
        }
        let mut params = params.iter();
        while let Some(param) = params.next() {
            match *param {
                [0] => self.pen = Pen::default(),
                [2] => self.pen.dim = true,
                [22] => self.pen.dim = false,
                [7] => self.pen.inverse = true,
                [27] => self.pen.inverse = false,
                [code @ (30..=37 | 39 | 90..=97)] => self.pen.grey = matches!(code, 37 | 90),
                [38] => self.pen.grey = is_grey(&take_colour(&mut params)),
                [38, ref colour @ ..] => self.pen.grey = is_grey(colour),
                [48 | 58] => drop(take_colour(&mut params)),
                _ => {}
            }
        }
    }
}

/// Consumes `5;index` or `2;r;g;b`, whose numbers must not be taken for attributes.
fn take_colour<'a>(params: &mut impl Iterator<Item = &'a [u16]>) -> Vec<u16> {
    let mut numbers = params.filter_map(|param| param.first().copied());
    let Some(model) = numbers.next() else { return Vec::new() };
    std::iter::once(model).chain(numbers.take(if model == 2 { 3 } else { 1 })).collect()
}

/// Greys that are well away from black and white, which are the colours of ordinary text.
fn is_grey(colour: &[u16]) -> bool {
    match *colour {
        [5, index] => matches!(index, 7 | 8 | 59 | 102 | 145 | 238..=251),
        [2, .., r, g, b] => (64..=200).contains(&g) && r.abs_diff(g) < 16 && b.abs_diff(g) < 16,
        _ => false,
    }
}

#[cfg(test)]
impl Screen {
    /// A screen of `cols` columns on which `‸` marks the cursor.
    pub(crate) fn sketch(cols: u16, ansi: &str) -> Self {
        let before =
            Self::parse(&format!("{}‸", ansi.split_once('‸').unwrap().0), Geometry::default());
        let y = before.height() - 1;
        let geometry = Geometry {
            cols,
            rows: 24,
            cursor_x: before.row(y).last().unwrap().col,
            cursor_y: y.try_into().unwrap(),
            cursor_visible: true,
            title: String::new(),
        };
        Self::parse(&(ansi.replace('‸', "") + "\n"), geometry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(ansi: &str) -> Screen {
        Screen::parse(ansi, Geometry::default())
    }

    fn pens(ansi: &str, wanted: fn(Pen) -> bool) -> String {
        let screen = parse(ansi);
        screen.rows.iter().flatten().filter(|cell| wanted(cell.pen)).map(|cell| cell.ch).collect()
    }

    #[test]
    fn text_has_no_escapes_and_no_trailing_blanks() {
        let link = "\x1b]8;id=1;https://example.com\x1b\\link\x1b]8;;\x1b\\";
        let ansi = format!("\x1b[1mbold\x1b[0m  \r\n\n{link}\n\x0elqk\x0fq\n\n");
        assert_eq!(parse(&ansi).text(), "bold\n\nlink\n┌─┐q");
    }

    #[test]
    fn attributes_carry_across_rows_until_they_are_reset() {
        assert_eq!(pens("a\x1b[2mb\nc\x1b[22md\x1b[0;2me\x1b[mf", |pen| pen.dim), "bce");
    }

    #[test]
    fn the_numbers_of_a_colour_are_not_attributes() {
        let ansi = "\x1b[38;2;2;7;2ma\x1b[48;5;2mb\x1b[58:2::2:2:2mc\x1b[38;5;7;2md";
        assert_eq!(pens(ansi, |pen| pen.dim || pen.inverse), "d");
    }

    #[test]
    fn grey_is_known_in_each_colour_model() {
        let ansi =
            "\x1b[90ma\x1b[31mb\x1b[38;5;248mc\x1b[38;5;231md\x1b[38;2;102;102;102me\x1b[39mf";
        assert_eq!(pens(ansi, |pen| pen.grey), "ace");
    }

    #[test]
    fn columns_follow_wide_combining_and_tab_characters() {
        let screen = parse("日e\u{301}x\ty");
        let cells = screen.row(0).iter().filter(|cell| !cell.is_blank());
        assert_eq!(cells.map(|cell| cell.col).collect::<Vec<_>>(), [0, 2, 3, 3, 8]);
    }

    #[test]
    fn broken_and_oversized_captures_parse() {
        for ansi in ["\x1b", "\x1b[38;2", "\x1b[38m", "\x1b[38;5m", "\x1b]8;;", "\x1b[99999999999m"]
        {
            assert_eq!(parse(&format!("a{ansi}")).text(), "a");
        }
        assert_eq!(parse(&"日\t".repeat(20_000)).height(), 1);
    }
}
