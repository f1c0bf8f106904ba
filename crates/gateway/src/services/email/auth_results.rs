//! Reads an `Authentication-Results` header (RFC 8601), and the variant that Microsoft writes.

pub(super) struct AuthResults {
    /// The server that claims to have written the header. Microsoft leaves its name out.
    pub server: Option<String>,
    pub checks: Vec<Check>,
}

/// One check, such as `dkim=pass header.d=example.com`, in lower case.
pub(super) struct Check {
    pub method: String,
    pub result: String,
    properties: Vec<(String, String)>,
}

impl AuthResults {
    /// `None` if it is malformed.
    pub(super) fn parse(value: &str) -> Option<Self> {
        let clauses = clauses(value)?;
        let server = clauses.first()?.first().filter(|word| !word.contains('=')).cloned();
        Some(Self { server, checks: clauses.iter().filter_map(|it| Check::of(it)).collect() })
    }
}

impl Check {
    fn of(words: &[String]) -> Option<Self> {
        let pair = |word: &String| word.split_once('=').map(|(a, b)| (a.to_owned(), b.to_owned()));
        let (method, result) = pair(words.first()?)?;
        Some(Self { method, result, properties: words[1..].iter().filter_map(pair).collect() })
    }

    pub(super) fn property(&self, name: &str) -> Option<&str> {
        self.properties.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

/// The words of a header between its semicolons, in lower case and without comments and quotes.
///
/// Servers copy the sender's address into comments as it is, and a quoted address could close the
/// comment and go on as a check. So a quote in a comment makes the header malformed.
pub(super) fn clauses(value: &str) -> Option<Vec<Vec<String>>> {
    let (mut clauses, mut words, mut word) = (Vec::new(), Vec::new(), String::new());
    let (mut depth, mut is_quoted) = (0_u32, false);
    let mut chars = value.chars().chain([';']).map(|ch| ch.to_ascii_lowercase());
    while let Some(ch) = chars.next() {
        match ch {
            '"' if depth > 0 => return None,
            '"' => is_quoted = !is_quoted,
            '\\' if is_quoted => word.push(chars.next()?),
            '\\' if depth > 0 => drop(chars.next()?),
            _ if is_quoted => word.push(ch),
            ')' => depth = depth.checked_sub(1)?,
            '(' | ';' | ' ' | '\t' | '\r' | '\n' => {
                words.extend(Some(std::mem::take(&mut word)).filter(|word| !word.is_empty()));
                depth += u32::from(ch == '(');
                if ch == ';' && depth == 0 {
                    clauses.push(std::mem::take(&mut words));
                }
            }
            _ if depth > 0 => {}
            _ => word.push(ch),
        }
    }
    (depth == 0 && !is_quoted).then_some(clauses)
}
