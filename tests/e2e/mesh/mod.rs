//! Hosts in network namespaces, as one mesh.

mod hostile;
mod joining;
mod nats;
mod rights;
mod routes;
mod ssh;
mod storm;
mod team;
mod trust;
mod work;

use amp_mesh_tests::fake::Fake;
use amp_mesh_tests::network::Host;

/// A filter under which only the broker's port lets anything new in.
const ONE_PORT: &str = "udp dport 7420 accept\nmeta l4proto udp drop";

/// Has the person on `from` write to an agent on `to`, and expects it there once. Returns the prompt.
#[track_caller]
fn assert_arrives(from: &Host, to: &Host, agent: &Fake, body: &str) -> String {
    let id = from.deliver(&format!("{}@{}", agent.name, to.name), body);
    agent.assert_delivered_once(&id, body)
}

/// Has an agent ask another host's, which answers in the same thread.
#[track_caller]
fn assert_converse((here, asker): (&Host, &Fake), (there, other): (&Host, &Fake), word: &str) {
    let question = asker.send(&format!("{}@{}", other.name, there.name), &format!("{word}?"));
    let prompt = other.await_prompt(&format!("{word}?"));
    amp_mesh_tests::assert_has(prompt, format!("{}@{}", asker.name, here.name));
    let answer = other.amp(&format!("reply {question} {word}! --json")).exits(0).json();
    let answer = answer["id"].as_str().unwrap();
    asker.await_prompt(&format!("{word}!"));
    here.await_status(&question, "delivered");
    assert_eq!(there.await_status(answer, "delivered")["thread"], question);
}

/// Bytes that no compression or repetition could stand in for.
fn noise(bytes: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(bytes as u64);
    std::iter::repeat_with(|| random.u8(..)).take(bytes).collect()
}
