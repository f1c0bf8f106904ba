//! Small readings of text from outside.

use std::net::IpAddr;

/// At most `chars` of `text`, on one line.
pub(crate) fn one_line(text: &str, chars: usize) -> String {
    let words = text.split_whitespace().flat_map(|word| " ".chars().chain(word.chars()));
    words.skip(1).take(chars).collect()
}

/// `host` has no brackets and no port.
pub(crate) fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
