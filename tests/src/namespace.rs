//! Running a test again inside namespaces of its own.

use std::process::Command;
use std::{env, fs, thread};

use crate::Run;
use crate::lab::tool;

/// Holds the outer network namespace, so that the inner run can prove that it has left it.
const OUTER: &str = "AMP_MESH_TEST_OUTER_NAMESPACE";

/// Proof that only loopback is reachable, and that mounts are private.
pub struct Isolated(());

/// Runs `test` in a copy of the current test, with an empty environment, in new network and
/// mount namespaces.
pub fn isolated(test: impl FnOnce(&Isolated)) {
    let network = fs::read_link("/proc/self/ns/net").unwrap();
    if let Some(outer) = env::var_os(OUTER) {
        assert_ne!(network, outer, "still in the outer network namespace");
        let mut ip = Command::new(tool("ip"));
        ip.args(["link", "set", "lo", "up"]);
        Run::new(ip).ok();
        return test(&Isolated(()));
    }

    let mut unshare = Command::new(tool("unshare"));
    unshare.args(["--net", "--mount"]);
    if !rustix::process::geteuid().is_root() {
        unshare.arg("--map-root-user");
    }
    let kept = ["PATH", "HOME", "XDG_CACHE_HOME", "RUST_BACKTRACE", "AMP_MESH_TEST_BIN"];
    let output = unshare
        .arg(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().expect("a test's thread has its name")])
        .env_clear()
        .envs(env::vars_os().filter(|(name, _)| kept.iter().any(|kept| name == kept)))
        .env(OUTER, network)
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(report.contains("ok. 1 passed"), "in its namespace:\n{report}{errors}");
}
