//! Reads a screen by an ordered list of rules about the input box and what surrounds it.

use std::borrow::Cow;
use std::ops::Range;

use amp_mesh_protocol::AgentState;
use serde::Deserialize;

use super::input_box::{InputBox, Shape};
use super::pattern::Pattern;
use super::reading::{Fold, Holds, Reading};
use crate::screen::{Screen, join_trimmed};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum BoxIs {
    Missing,
    Empty,
    Filled,
    /// Empty or filled.
    Present,
}

/// One `[[rule]]` table. It applies when all its conditions hold.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rule {
    state: AgentState,
    why: String,
    advice: Option<String>,
    press_first: Option<String>,
    #[serde(default)]
    other_conversation: bool,
    #[serde(default)]
    unless_silent: bool,
    #[serde(rename = "box")]
    box_is: Option<BoxIs>,
    faint_prompt: Option<bool>,
    cursor_visible: Option<bool>,
    title: Option<Pattern>,
    cursor_row: Option<Pattern>,
    suggestion: Option<Pattern>,
    above: Option<Pattern>,
    below: Option<Pattern>,
    screen: Option<Pattern>,
    /// This is no condition. Its last match outside the box says when a usage limit ends.
    reset: Option<Pattern>,
}

#[derive(Debug)]
pub(super) struct Rules {
    shape: Shape,
    /// How the box looks under other settings.
    other_shapes: Vec<Shape>,
    rules: Vec<Rule>,
}

/// A screen cut into the regions that rules ask about. None has the text in the box, so neither
/// mail nor a draft can pass for a state.
struct Regions<'a> {
    screen: &'a Screen,
    input: Option<InputBox<'a>>,
    box_is: BoxIs,
    cursor_row: String,
    suggestion: Option<String>,
    above: Option<String>,
    below: Option<String>,
    outside: String,
}

impl<'a> Regions<'a> {
    fn new(shape: &'a Shape, screen: &'a Screen) -> Self {
        let input = shape.find(screen);
        let inside = input.as_ref().map_or(0..0, |input| input.rows.clone());
        let region = |rows: Range<usize>| {
            join_trimmed(rows.filter(|y| !inside.contains(y)).map(|y| screen.line(y)))
        };
        Self {
            screen,
            box_is: match &input {
                None => BoxIs::Missing,
                Some(input) if input.is_empty() => BoxIs::Empty,
                Some(_) => BoxIs::Filled,
            },
            cursor_row: region(screen.cursor_y()..screen.cursor_y() + 1),
            suggestion: input.as_ref().map(InputBox::suggestion),
            above: (input.as_ref())
                .map(|input| join_trimmed((0..input.frame.start).map(|y| input.clipped_line(y)))),
            below: input.as_ref().map(|input| region(input.frame.end..screen.height())),
            outside: region(0..screen.height()),
            input,
        }
    }
}

impl Rule {
    fn applies(&self, regions: &Regions, box_is: BoxIs) -> bool {
        let geometry = regions.screen.geometry();
        let box_agrees = match self.box_is {
            // No rule can call a draft or a dialog idle, however it is written.
            _ if self.state == AgentState::Idle && box_is != BoxIs::Empty => false,
            Some(BoxIs::Present) => box_is != BoxIs::Missing,
            wanted => wanted.is_none_or(|wanted| wanted == box_is),
        };
        let faint = regions.input.as_ref().map(InputBox::prompt_is_faint);
        let texts = [
            (&self.title, Some(&geometry.title)),
            (&self.cursor_row, Some(&regions.cursor_row)),
            (&self.suggestion, regions.suggestion.as_ref()),
            (&self.below, regions.below.as_ref()),
            (&self.above, regions.above.as_ref()),
            (&self.screen, Some(&regions.outside)),
        ];
        box_agrees
            && self.faint_prompt.is_none_or(|wanted| faint == Some(wanted))
            && self.cursor_visible.is_none_or(|wanted| wanted == geometry.cursor_visible)
            && texts.into_iter().all(|(pattern, text)| {
                pattern.as_ref().is_none_or(|it| text.is_some_and(|text| it.is_match(text)))
            })
    }
}

impl Rules {
    pub(super) fn new(
        shape: Shape,
        other_shapes: Vec<Shape>,
        rules: Vec<Rule>,
    ) -> Result<Self, &'static str> {
        if !rules.iter().any(|rule| rule.state == AgentState::Idle) {
            return Err("no [[rule]] has state = \"idle\", so mail would never be typed");
        }
        if rules.iter().any(|rule| rule.state == AgentState::Stopped) {
            return Err("a [[rule]] has state = \"stopped\", which no screen can show");
        }
        Ok(Self { shape, other_shapes, rules })
    }

    pub(super) fn has_busy_rule(&self) -> bool {
        self.rules.iter().any(|rule| rule.state == AgentState::Busy)
    }

    /// The first shape that finds a box, and the screen with its cursor where that shape has it.
    fn shape_of<'a>(&self, screen: &'a Screen) -> (&Shape, Cow<'a, Screen>) {
        let shapes = std::iter::once(&self.shape).chain(&self.other_shapes);
        let mut placed = shapes.map(|shape| (shape, shape.place_cursor(screen)));
        let found = placed.find(|(shape, screen)| shape.find(screen).is_some());
        found.unwrap_or_else(|| (&self.shape, self.shape.place_cursor(screen)))
    }

    pub(super) fn read(&self, screen: &Screen) -> Reading {
        let (shape, screen) = self.shape_of(screen);
        self.judge(&Regions::new(shape, &screen))
    }

    pub(super) fn inspect(&self, screen: &Screen, typed: &str) -> (Reading, Holds) {
        let (shape, screen) = self.shape_of(screen);
        let regions = Regions::new(shape, &screen);
        let holds = regions.input.as_ref().map_or(Holds::Absent, |input| input.holds(typed));
        let reading = self.judge(&regions);
        let vague = matches!(reading.state, AgentState::Unknown | AgentState::Starting);
        (if vague && holds == Holds::Ours { draft() } else { reading }, holds)
    }

    /// The text above the input box and below it.
    pub(super) fn around_box(&self, screen: &Screen) -> Option<(String, String)> {
        let (shape, screen) = self.shape_of(screen);
        let Regions { above, below, .. } = Regions::new(shape, &screen);
        above.zip(below)
    }

    pub(super) fn fold(&self, screen: &Screen) -> Option<Fold> {
        let (shape, screen) = self.shape_of(screen);
        shape.find(&screen)?.fold()
    }

    pub(super) fn preview(&self, screen: &Screen) -> String {
        let (shape, screen) = self.shape_of(screen);
        match shape.find(&screen) {
            Some(input) => join_trimmed((0..screen.height()).map(|y| input.preview(y))),
            None => screen.text(),
        }
    }

    fn judge(&self, regions: &Regions) -> Reading {
        let first = |box_is| self.rules.iter().find(|rule| rule.applies(regions, box_is));
        match (first(regions.box_is), regions.box_is) {
            (Some(rule), box_is) => {
                let reset = rule.reset.iter().flat_map(|it| it.find_iter(&regions.outside)).last();
                Reading {
                    at_prompt: box_is == BoxIs::Empty,
                    reset: reset.map(|found| found.as_str().to_owned()),
                    advice: rule.advice.clone(),
                    press_first: rule.press_first.clone(),
                    other_conversation: rule.other_conversation,
                    unless_silent: rule.unless_silent,
                    ..Reading::new(rule.state, &rule.why)
                }
            }
            (None, BoxIs::Filled) => match first(BoxIs::Empty).map(|rule| rule.state) {
                Some(beneath @ AgentState::Limited) => Reading { beneath, ..draft() },
                _ => draft(),
            },
            (None, BoxIs::Missing) => {
                Reading::new(AgentState::Unknown, "the cursor is in no input box, and no rule fits")
            }
            (None, _) => Reading::new(AgentState::Unknown, "no rule fits this empty input box"),
        }
    }
}

fn draft() -> Reading {
    Reading::new(AgentState::Draft, "there is text in the input box")
}
