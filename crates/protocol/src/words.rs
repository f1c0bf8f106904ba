//! Enums that people spell, and help when they misspell.

/// A hint that names the candidates closest to a mistyped `word`, if any is close.
pub fn did_you_mean<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    let word = word.to_lowercase();
    let tolerance = word.chars().count().div_ceil(3).min(3);
    let mut close: Vec<(usize, &str)> = candidates
        .into_iter()
        .map(|candidate| (strsim::damerau_levenshtein(&word, candidate), candidate))
        .filter(|(distance, candidate)| *distance <= tolerance || candidate.starts_with(&word))
        .collect();
    close.sort_unstable();
    let names: Vec<String> = close.iter().take(4).map(|(_, name)| format!("{name:?}")).collect();
    (!names.is_empty()).then(|| format!("did you mean {}?", names.join(" or ")))
}

/// Defines an enum that is one word in text and JSON, and its position in postcard.
/// New variants therefore go at the end.
#[macro_export]
macro_rules! word_enum {
    ($(#[$meta:meta])* $name:ident, $what:literal {
        $($(#[$variant_meta:meta])* $variant:ident = $word:literal,)+
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($(#[$variant_meta])* #[serde(rename = $word)] $variant,)+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)+
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Error;

            fn from_str(text: &str) -> $crate::Result<Self> {
                let found = Self::ALL.iter().find(|it| it.as_str().eq_ignore_ascii_case(text));
                found.copied().ok_or_else(|| {
                    let words = [$($word),+].join(", ");
                    $crate::err!(InvalidInput, "{text:?} is not {} (one of {words})", $what)
                })
            }
        }
    };
}

/// Implements `TryFrom<String>`, for serde, and `Display` for a string that `FromStr` validates.
macro_rules! checked_string {
    ($name:ident) => {
        impl TryFrom<String> for $name {
            type Error = $crate::Error;

            fn try_from(text: String) -> $crate::Result<Self> {
                text.parse()
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

pub(crate) use checked_string;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_near_misses_and_longer_names_only() {
        let names = ["reviewer", "worker-1", "worker-10", "lead"];
        assert_eq!(did_you_mean("reveiwer", names).unwrap(), r#"did you mean "reviewer"?"#);
        assert_eq!(
            did_you_mean("work", names).unwrap(),
            r#"did you mean "worker-1" or "worker-10"?"#
        );
        assert_eq!(did_you_mean("zebra", names), None);
    }
}
