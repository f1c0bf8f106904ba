//! A trace as a Mermaid sequence diagram.

use amp_mesh_protocol::{Address, neutralise};

use super::{Reason, Trace, span};

impl Trace {
    pub fn mermaid(&self) -> String {
        let mut parties: Vec<&Address> = Vec::new();
        let mut number = |address| {
            parties.iter().position(|known| *known == address).unwrap_or_else(|| {
                parties.push(address);
                parties.len() - 1
            })
        };
        let mut lines = Vec::new();
        for hop in &self.hops {
            let message = &hop.message;
            let (from, to) = (number(&message.from.address), number(&message.to.address));
            let arrow = if message.id == message.thread { "->>" } else { "-->>" };
            let gist = String::from_iter(message.gist().chars().take(60));
            let label = escape(&format!("{} {} {gist}", message.kind, message.id.short()));
            lines.push((message.sent_at, format!("p{from}{arrow}p{to}: {label}")));
            for step in &hop.steps {
                let duration = step.duration.map(|it| format!(" {}", span(it))).unwrap_or_default();
                let head =
                    format!("{}{duration}{}", step.name, if step.lasts { " so far" } else { "" });
                let note = std::iter::once(head).chain(step.why.iter().map(Reason::sentence));
                let note = Vec::from_iter(note.map(|line| escape(&line))).join("<br/>");
                let place = if step.name == "queued" { from } else { to };
                lines.push((step.at, format!("Note over p{place}: {note}")));
            }
        }
        lines.sort_by_key(|(at, _)| *at);
        let mut diagram = String::from("sequenceDiagram\n");
        for (number, party) in parties.iter().enumerate() {
            diagram += &format!("    participant p{number} as {}\n", escape(&party.to_string()));
        }
        diagram.extend(lines.iter().map(|(_, line)| format!("    {line}\n")));
        diagram
    }
}

/// Whatever could be syntax, markup or a directive becomes one of Mermaid's entity codes.
fn escape(text: &str) -> String {
    let escape = |ch: char| match ch.is_alphanumeric() || " .,-_@()'?!/…".contains(ch) {
        true => ch.to_string(),
        false => format!("#{};", u32::from(ch)),
    };
    neutralise(text.trim()).chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_cannot_end_its_line_or_become_markup() {
        assert_eq!(super::escape("a;\n<b>%%{x}#"), "a#59;#10;#60;b#62;#37;#37;#123;x#125;#35;");
    }
}
