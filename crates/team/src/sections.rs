//! Puts several results into one text.

use amp_mesh_protocol::limits;

/// Leaves room in an order for our headings.
pub(super) const TEXT_BYTES: usize = limits::BODY_BYTES - (16 << 10);

/// Each text under its heading. If they are too long, the longest are cut, and say so.
pub(super) fn joined(parts: &[(String, String)], room: usize) -> String {
    const CUT: &str = "\n[cut for length; `amp task ls` lists the task that has it all]";
    let frames: usize =
        parts.iter().map(|(heading, _)| heading.len() + "--- ---\n \n\n".len()).sum();
    let size = |share: usize| -> usize {
        let shown = |(_, text): &(_, String)| text.len().min(share + CUT.len());
        frames + parts.iter().map(shown).sum::<usize>()
    };
    // A binary search for the most bytes that each text may keep.
    let (mut share, mut step) = (0, room.next_power_of_two());
    while step > 0 {
        share += if size(share + step) <= room { step } else { 0 };
        step /= 2;
    }
    let section = |(heading, text): &(String, String)| match text.len() <= share + CUT.len() {
        true => format!("--- {heading} ---\n{}", text.trim_end()),
        false => format!("--- {heading} ---\n{}{CUT}", &text[..text.floor_char_boundary(share)]),
    };
    Vec::from_iter(parts.iter().map(section)).join("\n\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_longest_results_are_cut_to_fit() {
        let parts = [("a", "é".repeat(5000)), ("b", "short".into()), ("c", "x".repeat(9000))];
        let text = joined(&parts.map(|(name, text)| (name.into(), text)), 4000);
        assert!((3900..=4000).contains(&text.len()), "{}", text.len());
        assert_eq!(text.matches("[cut").count(), 2);
        assert!(text.contains("--- b ---\nshort\n\n"));
    }
}
