//! A regular expression that is compiled as it is read, so that an error has a place in its file.

use std::ops::Deref;

use regex::{Regex, RegexBuilder};
use serde::Deserialize;

/// Caps the cache that each pattern grows while it matches. A sidecar holds a dozen for days.
const CACHE_BYTES: usize = 32 << 10;

/// `^` and `$` match at each row; `\A` and `\z` at the ends of a region.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Pattern(Regex);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let built = RegexBuilder::new(&text).multi_line(true).dfa_size_limit(CACHE_BYTES).build();
        built.map(Self).map_err(|error| {
            // The lines before the last draw the pattern and an arrow.
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("not a regular expression: {cause}")
        })
    }
}

impl Deref for Pattern {
    type Target = Regex;

    fn deref(&self) -> &Regex {
        &self.0
    }
}
