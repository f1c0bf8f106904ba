//! The bus words its hints for the command line. These are for those who come through a door.

use amp_mesh_protocol::{Error, ErrorCode};

const TOO_LARGE: &str = "send it as several messages, or send a path or a link to the text";

/// No door takes a file, so none may be offered as the way out.
pub(crate) fn for_outsider(error: Error) -> Error {
    match error.code {
        _ if !error.hint.as_ref().is_some_and(|hint| hint.contains("--attach")) => error,
        ErrorCode::TooLarge => error.hint(TOO_LARGE),
        _ => error.hint("give some text"),
    }
}

#[cfg(test)]
mod tests {
    use amp_mesh_protocol::{Content, limits};

    use super::*;

    #[test]
    fn a_body_that_is_too_large_or_empty_is_not_told_to_be_a_file() {
        let hint = |body| for_outsider(Content::text(body).validate().unwrap_err()).hint.unwrap();
        assert_eq!(hint("x".repeat(limits::BODY_BYTES + 1)), TOO_LARGE);
        assert_eq!(hint(String::new()), "give some text");
        let other = Error::new(ErrorCode::TooLarge, "too many").hint("remove some");
        assert_eq!(for_outsider(other.clone()), other);
    }
}
