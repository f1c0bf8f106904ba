//! `[[name]]` in a schedule's text. One pass, so that a value is never read as a template.

use std::collections::{BTreeMap, BTreeSet};

use amp_mesh_protocol::{Error, Result, did_you_mean, err};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

pub type Variables = BTreeMap<String, String>;

pub(super) fn fill(template: &str, variables: &Variables) -> Result<String> {
    let (mut filled, mut rest) = (String::new(), template);
    while let Some(start) = rest.find("[[") {
        let inside = &rest[start + 2..];
        let end = inside.find(|ch| !is_in_a_name(ch)).unwrap_or(inside.len());
        match (&inside[..end], inside[end..].strip_prefix("]]")) {
            (name, Some(after)) if end > 0 => {
                filled.extend([&rest[..start], value_of(name, variables)?]);
                rest = after;
            }
            _ => {
                filled.push_str(&rest[..=start]);
                rest = &rest[start + 1..];
            }
        }
    }
    Ok(filled + rest)
}

fn is_in_a_name(ch: char) -> bool {
    ch.is_alphanumeric() || ch == '_' || is_combining_mark(ch)
}

/// Adds the variables in `more`, which replace any whose names are alike.
pub(super) fn overlay(variables: &mut Variables, more: Variables) {
    let hidden = BTreeSet::from_iter(more.keys().map(|name| folded(name)));
    variables.retain(|name, _| !hidden.contains(&folded(name)));
    variables.extend(more);
}

/// Names are alike if they differ only in letter case, or in how their accents are composed.
fn folded(name: &str) -> String {
    name.to_lowercase().nfc().collect()
}

fn value_of<'a>(name: &str, variables: &'a Variables) -> Result<&'a str> {
    let alike = || variables.iter().find(|(known, _)| folded(known) == folded(name)).map(|it| it.1);
    variables.get(name).or_else(alike).map(String::as_str).ok_or_else(|| unknown(name, variables))
}

fn unknown(name: &str, variables: &Variables) -> Error {
    let names = Vec::from_iter(variables.keys().map(String::as_str));
    let hint = did_you_mean(name, names.iter().copied());
    err!(InvalidInput, "nothing gives [[{name}]] a value")
        .hint(hint.unwrap_or_else(|| format!("there are {}", names.join(", "))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_an_accent_is_filled_however_either_side_spells_it() {
        for known in ["größe", "gro\u{308}ße"] {
            let variables = Variables::from([(known.into(), "3".into())]);
            assert_eq!(fill("[[größe]] [[gro\u{308}ße]]", &variables).unwrap(), "3 3");
        }
    }

    #[test]
    fn letter_case_matters_only_between_names_that_differ_in_nothing_else() {
        let variables = [("weekday", "Monday"), ("id", "1"), ("ID", "2")];
        let variables = Variables::from(variables.map(|(name, it)| (name.into(), it.into())));
        assert_eq!(
            fill("[[Weekday]] [[WEEKDAY]] [[id]] [[ID]]", &variables).unwrap(),
            "Monday Monday 1 2"
        );
    }

    #[test]
    fn a_later_source_wins_in_any_spelling() {
        let mut variables = Variables::from([("Count".into(), "0".into())]);
        overlay(&mut variables, Variables::from([("count".into(), "3".into())]));
        assert_eq!(fill("[[Count]] [[COUNT]] [[count]]", &variables).unwrap(), "3 3 3");
    }

    #[test]
    fn a_value_stays_text_and_other_brackets_stay_as_they_are() {
        let variables =
            Variables::from([("a".into(), "[[b]] $1 {{b}}".into()), ("b".into(), "x".into())]);
        let filled = fill("[[a]] [[[b]]] [[ -f y ]] [[]] [[é", &variables).unwrap();
        assert_eq!(filled, "[[b]] $1 {{b}} [x] [[ -f y ]] [[]] [[é");
        assert!(fill("[[c]]", &variables).unwrap_err().message.contains("[[c]]"));
    }
}
