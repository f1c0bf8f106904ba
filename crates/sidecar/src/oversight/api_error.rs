//! Sorts the errors of a model's API into those that pass and those that need a person.

/// The words by which APIs name a bad key, an empty account or an unknown model.
const LASTING: [&str; 14] = [
    "400",
    "401",
    "402",
    "403",
    "404",
    "authentication",
    "authenticationerror",
    "unauthorized",
    "forbidden",
    "billing",
    "credit",
    "credits",
    "invalid",
    "login",
];

/// Whether the error needs a person. An error of unknown kind is taken to be temporary.
pub(super) fn lasts(error: &str) -> bool {
    let error = error.to_lowercase();
    let words = Vec::from_iter(error.split(|ch: char| !ch.is_alphanumeric()));
    let passes = |word: &&str| {
        matches!(*word, "408" | "429" | "overloaded") || matches!(word.parse(), Ok(500..=599u16))
    };
    !words.iter().any(passes) && words.iter().any(|word| LASTING.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_key_lasts_and_an_outage_or_a_nameless_error_passes() {
        for (error, wanted) in [
            ("authentication_failed: Invalid API key · Please run /login", true),
            ("unexpected status 401 Unauthorized: Incorrect API key", true),
            ("billing_error: Credit balance is too low", true),
            ("server_error: API Error: 529 Overloaded", false),
            ("exceeded retry limit, last status: 429 Too Many Requests", false),
            ("502 invalid response from upstream", false),
            ("stream disconnected before completion", false),
        ] {
            assert_eq!(lasts(error), wanted, "{error}");
        }
    }
}
