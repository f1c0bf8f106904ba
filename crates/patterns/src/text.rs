//! Text where there is little room for it.

/// With one space for each run of white space. It is lazy, since only a start is usually wanted.
pub(crate) fn on_one_line(text: &str) -> impl Iterator<Item = char> {
    text.split_whitespace().flat_map(|word| " ".chars().chain(word.chars())).skip(1)
}
