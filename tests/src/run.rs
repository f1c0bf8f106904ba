//! Running a command under a deadline, and judging how it ended.

use crate::process::Process;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::wait::deadline;
use crate::{assert_has, assert_lacks, eventually};

/// A command that has not started yet.
#[must_use]
pub struct Run {
    command: Command,
    stdin: Vec<u8>,
}

/// How a command ended.
#[derive(Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub command: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// A command that runs while the test writes to it and reads from it, a JSON value a line.
pub struct Stream {
    child: Child,
    lines: Receiver<String>,
}

impl Run {
    pub fn new(command: Command) -> Self {
        Self { command, stdin: Vec::new() }
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn dir(mut self, dir: impl AsRef<Path>) -> Self {
        self.command.current_dir(dir);
        self
    }

    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.stdin = bytes.into();
        self
    }

    /// Runs to the end. A daemon that keeps the command's output open counts as a hang.
    #[track_caller]
    pub fn outcome(mut self) -> Outcome {
        let command = self.describe();
        self.command.stderr(Stdio::piped());
        let mut child = self.start();
        let mut input = child.stdin.take().unwrap();
        thread::spawn(move || input.write_all(&self.stdin));
        let (done, result) = mpsc::channel();
        thread::spawn(move || done.send(child.wait_with_output()));
        // Longer than a wait inside the command, whose own report says more.
        let Ok(output) = result.recv_timeout(2 * deadline()) else { panic!("`{command}` hangs") };
        let output = output.unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
        Outcome { command, code: output.status.code(), stdout, stderr }
    }

    /// Expects success, and returns the output.
    #[track_caller]
    pub fn ok(self) -> String {
        self.exits(0).stdout
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Outcome {
        self.outcome().exits(code)
    }

    /// Adds `--json`, expects success, and returns the one value printed.
    #[track_caller]
    pub fn json(self) -> Value {
        self.arg("--json").exits(0).json()
    }

    /// See [`Outcome::refused`].
    #[track_caller]
    pub fn refused(self, mentions: &[&str]) {
        self.outcome().refused(mentions);
    }

    pub fn stream(mut self) -> Stream {
        let mut child = self.start();
        let output = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|l| sender.send(l))
        });
        Stream { child, lines }
    }

    #[track_caller]
    fn start(&mut self) -> Child {
        let started = self.command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        started.unwrap_or_else(|error| panic!("cannot run `{}`: {error}", self.describe()))
    }

    fn describe(&self) -> String {
        let words = [self.command.get_program()].into_iter().chain(self.command.get_args());
        let words: Vec<String> =
            words.map(|word| format!("{:.80}", word.to_string_lossy())).collect();
        words.join(" ")
    }
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        let Self { command, stdout, stderr, .. } = &self;
        assert_eq!(
            self.code,
            Some(code),
            "exit code of `{command}`\n{stdout:.3000}\n{stderr:.3000}"
        );
        self
    }

    /// Expects exit code 1 with a cause and a hint, which between them say all of `mentions`.
    #[track_caller]
    pub fn refused(self, mentions: &[&str]) {
        let stderr = self.exits(1).stderr;
        assert_lacks(&stderr, "panicked");
        for part in ["Error: ", "\nHint: "].iter().chain(mentions) {
            assert_has(&stderr, part);
        }
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        parse(&self.stdout)
    }

    #[track_caller]
    pub fn json_lines(&self) -> Value {
        self.stdout.lines().map(parse).collect()
    }
}

impl Stream {
    pub fn process(&self) -> Process {
        Process(self.child.id())
    }

    pub fn write(&mut self, value: &Value) {
        self.write_text(&format!("{value}\n"));
    }

    pub fn write_text(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// Skips output up to the next value that is `wanted`.
    #[track_caller]
    pub fn find(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            let value =
                parse(&self.lines.recv_timeout(deadline()).expect("another line of output"));
            if wanted(&value) {
                return value;
            }
        }
    }

    /// Closes the command's input, and returns its exit code.
    #[track_caller]
    pub fn close(mut self) -> Option<i32> {
        drop(self.child.stdin.take());
        self.wait()
    }

    #[track_caller]
    pub(crate) fn wait(&mut self) -> Option<i32> {
        eventually("the command ends", || self.child.try_wait().unwrap()).code()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
pub(crate) fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("not JSON ({error}): {text:.2000}"))
}
