//! Runs a schedule's precondition, and reads its answer.

use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use amp_mesh_api::Context;
use amp_mesh_api::history::report::Report;
use amp_mesh_api::team::caller_setup::CallerSetup;
use amp_mesh_host::{Home, files, written};
use amp_mesh_protocol::{IoContext, Result, err, limits};
use amp_mesh_team::schedule::{Preparation, Script, Variables};
use rustix::process::{Pid, Signal};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

/// The time that a script may take, which is the same as in CAO.
const ENDS_WITHIN: Duration = Duration::from_secs(30);

const COMPLAINT_CHARS: usize = 500;

const PROTOCOL: &str = "it must exit with 0 to run, or silently with 1 to skip";

/// Kills the script's whole process group when it is dropped.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        self.0.map(|group| rustix::process::kill_process_group(group, Signal::KILL));
    }
}

/// `None` if the schedule is not to run this time.
pub(crate) async fn prepare(
    context: &Context,
    preparation: &Preparation,
) -> Result<Option<Variables>> {
    match preparation {
        Preparation::Script(script) => run(&context.home, script).await,
        Preparation::Report(span) => {
            let text = Box::pin(Report::of(context, *span)).await?.describe();
            Ok(Some(Variables::from([("output".into(), text)])))
        }
    }
}

async fn run(home: &Home, script: &Script) -> Result<Option<Variables>> {
    let Script { path, digest, caller_setup } = script;
    let failed = |cause: &str| err!(Other, "{} {cause}", path.display());
    if digest.is_some() && *digest != Some(files::digest_of(path)?) {
        let error = failed("has changed since it was trusted");
        return Err(error.hint("read it, and run `amp up --trust`"));
    }
    let CallerSetup { here, environment, .. } = CallerSetup::load(home, *caller_setup)?;
    let mut command = Command::new(path);
    command.current_dir(here).env_clear().envs(environment.variables).process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().cannot("run", path)?;
    let mut group = Group(child.id().and_then(|pid| Pid::from_raw(pid.try_into().ok()?)));
    let ending = async {
        let (stdout, stderr) = tokio::join!(read(child.stdout.take()), read(child.stderr.take()));
        child.wait().await.map(|status| (status, stdout, stderr))
    };
    let ended = tokio::time::timeout(ENDS_WITHIN, ending).await;
    let (status, stdout, stderr) =
        ended.map_err(|_| failed("took over 30 s"))?.cannot("run", path)?;
    group.0 = None;
    answer(status, &stdout, &stderr).map_err(|cause| failed(&cause).hint(PROTOCOL))
}

/// Reads at most one message's worth. A script that writes more finds its pipe closed.
async fn read(pipe: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        let _ = pipe.take(limits::BODY_BYTES as u64 + 1).read_to_end(&mut bytes).await;
    }
    String::from_utf8_lossy(&written::to_utf8(&bytes)).into_owned()
}

/// Exit code 1 means "skip" only if stderr is empty, because most programs crash with that code.
fn answer(status: ExitStatus, stdout: &str, stderr: &str) -> Result<Option<Variables>, String> {
    let (stdout, stderr) = (stdout.trim(), stderr.trim());
    let start = stderr.char_indices().rev().nth(COMPLAINT_CHARS).map_or(0, |(at, _)| at);
    match status.code() {
        _ if stdout.len() >= limits::BODY_BYTES => return Err("wrote over 1 MiB".into()),
        Some(0) => {}
        Some(1) if stderr.is_empty() => return Ok(None),
        Some(code) => return Err(format!("exited with {code}: {}", &stderr[start..])),
        None => return Err(format!("was ended by signal {}", status.signal().unwrap_or_default())),
    }
    // A "no" must not be lost behind a line of logging.
    let starts = [0].into_iter().chain(stdout.rfind("\n{"));
    let json = starts.into_iter().find_map(|at| serde_json::from_str::<Value>(&stdout[at..]).ok());
    let has_object = stdout.lines().any(|line| line.starts_with('{'));
    if json.is_none() && has_object && stdout.contains("\"execute\"") {
        return Err("wrote JSON that does not parse".into());
    }
    let json = json.unwrap_or_default();
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    match (json.get("execute"), &json["output"]) {
        (None, _) => Ok(Some(Variables::from([("output".into(), stdout.into())]))),
        (Some(execute), _) if !is_true(execute) => Ok(None),
        (_, Value::Object(output)) => {
            Ok(Some(output.iter().map(|(key, it)| (key.clone(), text(it))).collect()))
        }
        (_, Value::Null) => Ok(Some(Variables::new())),
        _ => Err("gave an `output` that is not an object".into()),
    }
}

/// By Python's rules, which CAO's scripts were written for.
fn is_true(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(it) => *it,
        Value::Number(it) => it.as_f64() != Some(0.0),
        Value::String(it) => !it.is_empty(),
        Value::Array(it) => !it.is_empty(),
        Value::Object(it) => !it.is_empty(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_answers_by_its_exit_or_as_caos_do() {
        let said =
            |code: i32, stdout, stderr| answer(ExitStatus::from_raw(code << 8), stdout, stderr);
        let gives =
            |key: &str, value: &str| Ok(Some(Variables::from([(key.into(), value.into())])));
        assert_eq!(said(0, "3 are stale\n", "a warning"), gives("output", "3 are stale"));
        assert_eq!(said(0, r#"{"execute": 1, "output": {"depth": 17}}"#, ""), gives("depth", "17"));
        assert_eq!(said(0, r#"{"execute": false, "output": {}}"#, ""), Ok(None));
        assert_eq!(said(0, "checking\n{\"execute\": false}", ""), Ok(None));
        assert_eq!(said(1, "", ""), Ok(None));
        assert_eq!(said(1, "", "KeyError\n"), Err("exited with 1: KeyError".into()));
        assert!(said(0, r#"{"execute": fals"#, "").is_err());
    }
}
