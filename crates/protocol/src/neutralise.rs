//! Makes text safe to hand to a terminal, and honest about what it contains.

/// Makes control characters other than tab and newline visible, turns CRLF into LF, and drops
/// characters that are invisible or reorder text. Joiners and variation selectors stay where
/// emoji and scripts need them.
pub fn neutralise(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    let mut chars = text.chars().peekable();
    while let Some(ch) = chars.next() {
        let next = chars.peek().copied();
        let last = || safe.chars().next_back();
        match ch {
            '\t' | '\n' | ' '..='~' => safe.push(ch),
            '\r' if next == Some('\n') => {}
            '\u{2028}' | '\u{2029}' => safe.push('\n'),
            // Unicode has a picture for each, such as ␛.
            '\0'..='\u{1f}' => safe.extend(char::from_u32(0x2400 + u32::from(ch))),
            '\u{7f}' => safe.push('␡'),
            '\u{80}'..='\u{9f}' => safe.push(char::REPLACEMENT_CHARACTER),
            _ if is_joiner(ch) && !(last().is_some_and(joins) && next.is_some_and(joins)) => {}
            _ if is_selector(ch) && !takes_selector(last(), next) => {}
            _ if is_invisible(ch) => {}
            _ => safe.push(ch),
        }
    }
    safe
}

/// For text that somebody is asked to approve. It drops nothing, and writes each character that cannot
/// be seen, or that looks like a blank, as its number.
pub fn reveal(text: &str) -> String {
    let shown = |ch: char| match ch {
        '\t' | '\n' | ' ' => ch.into(),
        _ if ch.is_control()
            || ch.is_whitespace()
            || is_joiner(ch)
            || is_selector(ch)
            || is_invisible(ch) =>
        {
            format!("<U+{:04X}>", u32::from(ch))
        }
        _ => String::from(ch),
    };
    text.chars().map(shown).collect()
}

fn is_joiner(ch: char) -> bool {
    matches!(ch, '\u{200c}' | '\u{200d}')
}

fn is_selector(ch: char) -> bool {
    matches!(ch, '\u{fe00}'..='\u{fe0f}' | '\u{e0100}'..='\u{e01ef}')
}

fn joins(ch: char) -> bool {
    !(ch.is_ascii() || ch.is_whitespace() || ch.is_control() || is_joiner(ch) || is_invisible(ch))
}

/// One selector per character: a run of them can carry a hidden message.
fn takes_selector(base: Option<char>, next: Option<char>) -> bool {
    let keycap = next == Some('\u{20e3}');
    base.is_some_and(|base| {
        (joins(base) && !is_selector(base)) || (keycap && matches!(base, '0'..='9' | '#' | '*'))
    })
}

fn is_invisible(ch: char) -> bool {
    matches!(
        ch,
        '\u{ad}'
            | '\u{34f}'
            | '\u{61c}'
            | '\u{115f}'..='\u{1160}'
            | '\u{17b4}'..='\u{17b5}'
            | '\u{180e}'
            | '\u{200b}'
            | '\u{200e}'..='\u{200f}'
            | '\u{202a}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}'
            | '\u{3164}'
            | '\u{feff}'
            | '\u{ffa0}'
            | '\u{fff0}'..='\u{fffb}'
            | '\u{1bca0}'..='\u{1bca3}'
            | '\u{1d173}'..='\u{1d17a}'
            | '\u{e0000}'..='\u{e00ff}'
            | '\u{e01f0}'..='\u{e0fff}'
    )
}
