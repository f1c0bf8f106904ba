//! One file per command.

mod adopt;
mod approve;
mod attach;
mod board;
mod brakes;
mod breaker;
mod demo;
mod diff;
mod doctor;
mod done;
pub(crate) mod down;
mod gateway;
mod handoff;
mod inbox;
mod internal;
mod interrupt;
mod log;
mod ls;
mod mesh;
mod metrics;
mod note;
mod peek;
mod profile;
mod provider;
pub(crate) mod read;
pub(crate) mod reply;
mod reserve;
mod resume;
mod rm;
mod role;
mod run;
mod schedule;
mod send;
mod send_lines;
mod spawn;
mod status;
mod stop;
mod summary;
mod task;
mod topic;
mod trace;
mod up;
mod wait;
mod watch;
mod web;
mod whoami;
mod why;
mod withdraw;

use amp_mesh_mailbox::host::Home;
use amp_mesh_protocol::Result;

use crate::context::Context;

// Building the arguments of every command would cost each process a millisecond and 0.7 MB.
#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Start an agent in a tmux session of its own
    Spawn(spawn::Args),
    /// Make an agent of a pane that is already running
    Adopt(adopt::Args),
    /// List the agents and their states
    Ls,
    /// Open the dashboard: who needs you, their panes, the mail and the board
    ///
    /// With --json it prints its events instead, one a line, until it is ended.
    Top,
    /// Say on one line who needs you, for a status bar
    Summary(summary::Args),
    /// Wait until an agent is in some state
    Wait(wait::Args),
    /// Say what holds an agent's mail, or one message
    Why(why::Args),
    /// Print an agent's screen
    Peek(peek::Args),
    /// Go to an agent's pane
    Attach(attach::Args),
    /// Show what an agent has changed in its worktree or directory
    Diff(diff::Args),
    /// End the turn that an agent is in, as Esc would
    Interrupt(interrupt::Args),
    /// End an agent and keep its mailbox
    Stop(stop::Args),
    /// Start a stopped or exited agent again, with its mail
    Resume(resume::Args),
    /// End an agent and delete its mailbox
    Rm(rm::Args),
    /// Stop the spawned agents and all of amp, and keep the mail
    Down,

    /// Send a message
    Send(send::Args),
    /// Answer a message
    Reply(reply::Args),
    /// Take back a message that has not been delivered
    Withdraw(withdraw::Args),
    /// Show how far a message has come
    Status(status::Args),
    /// List the mail that waits
    Inbox(inbox::Args),
    /// Print a message
    Read(read::Args),
    /// List, search or follow all mail
    Log(log::Args),
    /// Show the timeline of a message, a task or a run, and why it waited
    Trace(trace::Args),

    /// Give a task, and wait for its result
    Handoff(handoff::Handoff),
    /// Give a task; its result arrives as a message
    Assign(handoff::Assign),
    /// Report the result of a task that you were given
    Done(done::Args),
    /// List, wait for and cancel tasks; add to the board, and claim from it
    #[command(subcommand)]
    Task(task::Command),
    /// Say who you are, and which tasks you owe and await
    Whoami,
    /// Let an agent spawn the agent that it asked for
    Approve(approve::Approve),
    /// Refuse that
    Deny(approve::Deny),

    /// Start the team in amp.toml, or whatever of it is not running
    Up(up::Args),
    /// Run a pipeline, such as 'plan -> code, docs -> review'
    Run(run::Args),
    /// Give tasks on a calendar
    #[command(subcommand)]
    Schedule(schedule::Command),
    /// Publish to a topic, and subscribe to one
    #[command(subcommand)]
    Topic(topic::Command),
    /// Send a message to every agent
    Broadcast(topic::Broadcast),
    /// Be told once when an agent goes idle, is blocked or exits
    Watch(watch::Args),
    /// Group agents into roles, which tasks can be given to
    Role(role::Args),
    /// Show and reset the circuit breakers of agents and providers
    #[command(subcommand)]
    Breaker(breaker::Command),
    /// Say which files you are working on, and see who else is
    Reserve(reserve::Args),
    /// Write and search the team's notes
    Note(note::Args),
    /// Hold the mail of some agents, or of all
    Pause(brakes::Agents),
    /// Let held mail through
    Unpause(brakes::Agents),
    /// Show what holds agents' mail, and set their rates and budgets
    Brakes(brakes::Args),

    /// Join this host with others, whose agents are then NAME@HOST
    #[command(subcommand)]
    Mesh(mesh::Command),
    /// Connect chats, notifiers and webhooks
    #[command(subcommand)]
    Gateway(gateway::Command),
    /// Turn on the web dashboard and the HTTP API, and print their URL and a token
    Web(web::Args),
    /// Print this host's metrics, for Prometheus
    Metrics,

    /// List, show and import the profiles that workers are made from
    #[command(subcommand)]
    Profile(profile::Command),
    /// List, check and fix the rules by which screens are read
    #[command(subcommand)]
    Provider(provider::Command),
    /// Serve amp's tools over MCP on stdin and stdout
    Mcp(crate::mcp::Args),
    /// Check the set-up, and name the fix for each fault
    Doctor,
    /// Watch three programs do a job over the bus, with no set-up
    Demo(demo::Args),

    #[command(flatten)]
    Internal(internal::Command),
}

impl Command {
    pub(crate) async fn run(self, home: Home, json: bool) -> Result<()> {
        let context = || Context::new(home.clone(), json);
        let unconfigured = || Context::unconfigured(home.clone(), json);
        match self {
            Self::Spawn(args) => spawn::run(&context()?, args).await,
            Self::Adopt(args) => adopt::run(&context()?, args).await,
            Self::Ls => ls::run(&context()?).await,
            Self::Top => crate::top::run(&context()?).await,
            Self::Summary(args) => summary::run(&home, json, args).await,
            Self::Diff(args) => diff::run(&context()?, args).await,
            Self::Trace(args) => trace::run(&context()?, args).await,
            Self::Metrics => metrics::run(&context()?).await,
            Self::Wait(args) => wait::run(&context()?, args).await,
            Self::Why(args) => why::run(&context()?, args).await,
            Self::Peek(args) => peek::run(&context()?, args).await,
            Self::Attach(args) => attach::run(&context()?, args).await,
            Self::Interrupt(args) => interrupt::run(&context()?, args).await,
            Self::Stop(args) => stop::run(&unconfigured()?, args).await,
            Self::Resume(args) => resume::run(&context()?, args).await,
            Self::Rm(args) => rm::run(&context()?, args).await,
            Self::Down => down::run(&unconfigured()?).await,
            Self::Send(args) => send::run(&context()?, args).await,
            Self::Reply(args) => reply::run(&context()?, args).await,
            Self::Withdraw(args) => withdraw::run(&context()?, args).await,
            Self::Status(args) => status::run(&context()?, args).await,
            Self::Inbox(args) => inbox::run(&context()?, args).await,
            Self::Read(args) => read::run(&context()?, args).await,
            Self::Log(args) => log::run(&context()?, args).await,
            Self::Handoff(args) => handoff::handoff(&context()?, args).await,
            Self::Assign(args) => handoff::assign(&context()?, args).await,
            Self::Done(args) => done::run(&unconfigured()?, args).await,
            Self::Task(command) => task::run(&context()?, command).await,
            Self::Whoami => whoami::run(&unconfigured()?).await,
            Self::Approve(args) => approve::approve(&context()?, args).await,
            Self::Deny(args) => approve::deny(&context()?, args).await,
            Self::Up(args) => up::run(&context()?, args).await,
            Self::Run(args) => run::run(&context()?, args).await,
            Self::Schedule(command) => schedule::run(&context()?, command).await,
            Self::Topic(command) => topic::run(&context()?, command).await,
            Self::Broadcast(args) => topic::broadcast(&context()?, args).await,
            Self::Watch(args) => watch::run(&context()?, args).await,
            Self::Role(args) => role::run(&context()?, args).await,
            Self::Breaker(command) => breaker::run(&context()?, command).await,
            Self::Reserve(args) => reserve::run(&context()?, args).await,
            Self::Note(args) => note::run(&context()?, args).await,
            Self::Pause(args) => brakes::pause(&unconfigured()?, args).await,
            Self::Unpause(args) => brakes::unpause(&context()?, args).await,
            Self::Brakes(args) => brakes::run(&context()?, args).await,
            Self::Mesh(command) => mesh::run(&context()?, command).await,
            Self::Gateway(command) => gateway::run(&context()?, command).await,
            Self::Web(args) => web::run(&context()?, args).await,
            Self::Profile(command) => profile::run(&context()?, command),
            Self::Provider(command) => provider::run(&context()?, command).await,
            Self::Mcp(args) => crate::mcp::serve(home, args).await,
            Self::Doctor => doctor::run(home, json).await,
            Self::Demo(args) => demo::run(&context()?, args).await,
            Self::Internal(command) => command.run(&home).await,
        }
    }
}
