//! The screens of real CLIs in `tests/screens`, ready for a fake to replay.

use std::fs;
use std::path::{Path, PathBuf};

use super::Recording;

pub struct Recorded {
    pub name: String,
    pub state: String,
    pub columns: u16,
    pub rows: u16,
    /// The screen without attributes.
    pub text: String,
    pub recording: Recording,
}

pub fn screens_dir(provider: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("screens").join(provider)
}

pub fn recorded_screens(provider: &str) -> Vec<Recorded> {
    let read = |file: &str| fs::read_to_string(screens_dir(provider).join(file)).unwrap();
    let load = |row: &str| {
        let fields: Vec<&str> = row.split('\t').collect();
        let number = |index: usize| fields[index].parse::<u16>().unwrap();
        let name = fields[0];
        Recorded {
            name: name.into(),
            state: fields[1].into(),
            columns: number(2),
            rows: number(3),
            text: read(&format!("{name}.txt")),
            recording: Recording {
                ansi: read(&format!("{name}.ansi")),
                cursor: (number(4), number(5)),
                cursor_visible: number(6) == 1,
                title: fields[7].into(),
            },
        }
    };
    read("index.tsv").lines().skip(1).map(load).collect()
}
