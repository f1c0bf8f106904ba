//! Text where there is room for only one line.

/// `text` with one space for each run of white space, and none at the ends.
pub fn one_line(text: &str) -> String {
    excerpt(text, usize::MAX)
}

/// The first `chars` characters of [`one_line`]. The rest of a long text is never read.
pub fn excerpt(text: &str, chars: usize) -> String {
    let words = text.split_whitespace().flat_map(|word| " ".chars().chain(word.chars()));
    words.skip(1).take(chars).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_white_space_becomes_one_space_and_the_cut_counts_characters() {
        assert_eq!(one_line(" \ta\r\n\nb\u{a0}c\u{2028}"), "a b c");
        assert_eq!(excerpt("größe\n\n日本語", 7), "größe 日");
        assert_eq!(excerpt(" \n", 5), "");
    }
}
