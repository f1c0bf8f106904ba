//! The two ways in which a screen is read.

use super::plain::Plain;
use super::reading::{Fold, Holds, Reading};
use super::rules::Rules;
use crate::screen::Screen;

#[derive(Debug)]
pub(super) enum Recogniser {
    Plain(Plain),
    Rules(Box<Rules>),
}

impl Recogniser {
    pub(super) fn read(&self, screen: &Screen) -> Reading {
        match self {
            Self::Plain(plain) => plain.read(screen),
            Self::Rules(rules) => rules.read(screen),
        }
    }

    pub(super) fn inspect(&self, screen: &Screen, typed: &str) -> (Reading, Holds) {
        match self {
            Self::Plain(plain) => plain.inspect(screen, typed),
            Self::Rules(rules) => rules.inspect(screen, typed),
        }
    }

    /// The text above the input box and below it. A plain program has no box.
    pub(super) fn around_box(&self, screen: &Screen) -> Option<(String, String)> {
        match self {
            Self::Plain(_) => Some((screen.text(), String::new())),
            Self::Rules(rules) => rules.around_box(screen),
        }
    }

    pub(super) fn fold(&self, screen: &Screen) -> Option<Fold> {
        match self {
            Self::Plain(_) => None,
            Self::Rules(rules) => rules.fold(screen),
        }
    }

    pub(super) fn preview(&self, screen: &Screen) -> String {
        match self {
            Self::Plain(plain) => plain.preview(screen),
            Self::Rules(rules) => rules.preview(screen),
        }
    }

    pub(super) fn has_busy_rule(&self) -> bool {
        match self {
            Self::Plain(plain) => plain.has_busy_rule(),
            Self::Rules(rules) => rules.has_busy_rule(),
        }
    }
}
