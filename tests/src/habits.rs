//! What a real CLI needs in a test of the model's [habits](crate::mock::Habit).

use std::fs;

use serde_json::json;

use crate::Lab;
use crate::mock::{JOB, JOB_MAY_END};
use crate::real::Cli;

impl Cli {
    /// Lets the background job run without a dialog, and has the CLI soon give up on an outage.
    pub fn prepare_for_habits(self, lab: &mut Lab) {
        let job = format!("#!/bin/sh\nuntil [ -e {JOB_MAY_END} ]; do sleep 0.2; done\n");
        lab.script(&format!("work/{JOB}"), &job);
        match self {
            Self::Claude => {
                lab.set("CLAUDE_CODE_MAX_RETRIES", "0");
                let settings = json!({"permissions": {"allow": [format!("Bash({JOB})")]}});
                lab.write(self.settings_file(), settings.to_string());
            }
            Self::Codex => {
                let settings = fs::read_to_string(lab.path(self.settings_file())).unwrap();
                let retries = "request_max_retries = 0\nstream_max_retries = 0\nwire_api";
                lab.write(self.settings_file(), settings.replace("wire_api", retries));
            }
            _ => {}
        }
    }
}
