//! The two ways in which a screen is read.

use super::Provider;
use super::plain::Plain;
use super::reading::{Fold, Holds, Reading};
use super::rules::Rules;
use crate::screen::Screen;

#[derive(Debug)]
pub(super) enum Recogniser {
    Plain(Plain),
    Rules(Box<Rules>),
}

impl Provider {
    pub fn read(&self, screen: &Screen) -> Reading {
        match &self.recogniser {
            Recogniser::Plain(plain) => plain.read(screen),
            Recogniser::Rules(rules) => rules.read(screen),
        }
    }

    /// Reads the screen after `typed` was pasted. No rule is matched against that text.
    pub fn inspect(&self, screen: &Screen, typed: &str) -> (Reading, Holds) {
        match &self.recogniser {
            Recogniser::Plain(plain) => plain.inspect(screen, typed),
            Recogniser::Rules(rules) => rules.inspect(screen, typed),
        }
    }

    /// The text above the input box and below it. A plain program has no box.
    pub(super) fn around_box(&self, screen: &Screen) -> Option<(String, String)> {
        match &self.recogniser {
            Recogniser::Plain(_) => Some((screen.text(), String::new())),
            Recogniser::Rules(rules) => rules.around_box(screen),
        }
    }

    pub fn fold(&self, screen: &Screen) -> Option<Fold> {
        match &self.recogniser {
            Recogniser::Plain(_) => None,
            Recogniser::Rules(rules) => rules.fold(screen),
        }
    }

    /// The screen's text without the suggestion in the box, which a reader would take for an order.
    pub fn preview(&self, screen: &Screen) -> String {
        match &self.recogniser {
            Recogniser::Plain(plain) => plain.preview(screen),
            Recogniser::Rules(rules) => rules.preview(screen),
        }
    }

    pub fn has_busy_rule(&self) -> bool {
        match &self.recogniser {
            Recogniser::Plain(plain) => plain.busy.is_some(),
            Recogniser::Rules(rules) => rules.has_busy_rule(),
        }
    }
}
