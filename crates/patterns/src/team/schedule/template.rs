//! `[[name]]` in a schedule's text. One pass, so that a value is never read as a template.

use std::collections::BTreeMap;

use amp_mesh_protocol::{Error, ErrorCode, Result, did_you_mean};

pub type Variables = BTreeMap<String, String>;

pub(super) fn fill(template: &str, variables: &Variables) -> Result<String> {
    let (mut filled, mut rest) = (String::new(), template);
    while let Some(start) = rest.find("[[") {
        let inside = &rest[start + 2..];
        let end =
            inside.find(|ch: char| !ch.is_alphanumeric() && ch != '_').unwrap_or(inside.len());
        match (&inside[..end], inside[end..].strip_prefix("]]")) {
            (name, Some(after)) if end > 0 => {
                filled.extend([
                    &rest[..start],
                    variables.get(name).ok_or_else(|| unknown(name, variables))?,
                ]);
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

fn unknown(name: &str, variables: &Variables) -> Error {
    let names = Vec::from_iter(variables.keys().map(String::as_str));
    let hint = did_you_mean(name, names.iter().copied());
    Error::new(ErrorCode::InvalidInput, format!("nothing gives [[{name}]] a value"))
        .hint(hint.unwrap_or_else(|| format!("there are {}", names.join(", "))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_stays_text_and_other_brackets_stay_as_they_are() {
        let variables =
            Variables::from([("a".into(), "[[b]] $1 {{b}}".into()), ("b".into(), "x".into())]);
        let filled = fill("[[a]] [[[b]]] [[ -f y ]] [[]] [[é", &variables).unwrap();
        assert_eq!(filled, "[[b]] $1 {{b}} [x] [[ -f y ]] [[]] [[é");
        assert!(fill("[[c]]", &variables).unwrap_err().message.contains("[[c]]"));
    }
}
