//! A terminal program with a prompt, which logs all that it receives and misbehaves on request.
//! [`Steer`] lists what it can do.

#![allow(clippy::unwrap_used, reason = "a panic shows in the pane, and fails the test")]

mod agent;
mod claude;
mod hooks;
mod keys;
mod plain;
mod terminal;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write, stdin};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::{self, Command};
use std::{env, thread};

use amp_mesh_tests::Run;
use amp_mesh_tests::fake::{
    DIR_VARIABLE, EVENTS, Event, Launch, ROOT_VARIABLE, SETUP, SOCKET, Steer,
};
use amp_mesh_tests::process::Process;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::agent::Agent;
use crate::keys::Keyboard;
use crate::terminal::Terminal;

fn main() {
    if env::args().any(|arg| arg == "--version") {
        return println!("fake-agent 1.0.0");
    }
    let dir = env::var_os(DIR_VARIABLE).map_or_else(dir_by_name, PathBuf::from);
    let mut agent = Agent::new(File::options().append(true).open(dir.join(EVENTS)).unwrap());
    agent.record(&Event::Started(Launch {
        process: Process(process::id()),
        dir: env::current_dir().unwrap(),
        args: env::args().skip(1).collect(),
        env: env::vars().collect(),
    }));
    let setup: Vec<Steer> = serde_json::from_slice(&fs::read(dir.join(SETUP)).unwrap()).unwrap();
    setup.into_iter().for_each(|steer| agent.obey(steer));

    let _ = fs::remove_file(dir.join(SOCKET));
    let listener = UnixListener::bind(dir.join(SOCKET)).unwrap();
    serve(agent, &listener);
}

/// The agent's, as amp has launched it.
fn name() -> String {
    env::var("AMP_MESH_LAUNCH").unwrap_or_default().split('.').next().unwrap().into()
}

fn dir_by_name() -> PathBuf {
    let (root, name) =
        (PathBuf::from(env::var_os(ROOT_VARIABLE).expect("a directory is named")), name());
    let dir = root.join(&name);
    if !dir.exists() {
        fs::create_dir(&dir).unwrap();
        fs::copy(root.join(name.rsplit_once('-').unwrap().0).join(SETUP), dir.join(SETUP)).unwrap();
        fs::write(dir.join(EVENTS), "").unwrap();
    }
    dir
}

fn serve(mut agent: Agent, listener: &UnixListener) {
    let mut terminal = Terminal::open(&agent.view);
    let mut keyboard = Keyboard::default();
    let mut caller: Option<UnixStream> = None;
    loop {
        agent.tick();
        if agent.may_paint() {
            terminal.paint(&agent.view);
            agent.on_painted();
            agent.hooks.run_due();
        }
        if agent.run_script() {
            continue;
        }
        // Hanging up tells the caller that its steer has taken effect.
        drop(caller.take());
        let mut timeout = agent.timeout().map(|it| Timespec::try_from(it).unwrap());
        if agent.view.flood {
            terminal::write(&format!("{:.<63}\n", "flood").repeat(1 << 14));
            agent.record(&Event::Flooded);
            timeout = Some(Timespec::default());
        }

        let input = stdin();
        let mut sources =
            [PollFd::new(&input, PollFlags::IN), PollFd::new(listener, PollFlags::IN)];
        let _ = poll(&mut sources, timeout.as_ref());
        // Input goes first, so that a steer sees all that was typed before it.
        if !sources[0].revents().is_empty() {
            let mut bytes = [0; 1 << 16];
            let Ok(count @ 1..) = rustix::io::read(&input, &mut bytes) else { return };
            agent.record(&Event::Received(keyboard.feed(&bytes[..count])));
            while let Some(key) = keyboard.next_key(agent.obeys_escape) {
                agent.press(key);
            }
        } else if !sources[1].revents().is_empty() {
            caller = take_steer(&mut agent, listener.accept().unwrap().0);
        }
    }
}

/// Returns the connection, unless a command will answer on it later.
fn take_steer(agent: &mut Agent, mut stream: UnixStream) -> Option<UnixStream> {
    let mut line = String::new();
    BufReader::new(&stream).read_line(&mut line).unwrap();
    match serde_json::from_str(&line).unwrap() {
        Steer::Run(words) => {
            thread::spawn(move || {
                let outcome = Run::new(Command::new(&words[0])).args(&words[1..]).outcome();
                stream.write_all(&serde_json::to_vec(&outcome).unwrap())
            });
            None
        }
        steer => {
            agent.obey(steer);
            Some(stream)
        }
    }
}
