//! What reading a large transcript costs the broker, and whether deliveries notice it.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use amp_mesh_tests::{Json, Lab};
use serde_json::json;

use crate::figures::{Samples, aim, millis};
use crate::{REST, ROUNDS};

/// A row's text has this size, so 200 MB are 100,000 calls.
const TEXT_BYTES: usize = 1750;

/// Between two looks at what the agent has got.
const LOOK: Duration = Duration::from_millis(1);

pub(crate) fn run() {
    println!("Reading a transcript in Claude Code's form");
    let [small, large] = [20, 200].map(read);
    aim("times the broker's peak memory, at ten times the size", large / small, 1.2);
}

/// Returns the broker's peak memory.
fn read(megabytes: usize) -> f64 {
    let lab = Lab::new();
    lab.fake("writer", &[]);
    let other = lab.fake("other", &[]);
    let (path, calls) = (lab.path("transcript.jsonl"), megabytes * 500);
    let mut file = BufWriter::new(File::create(&path).unwrap());
    for id in 0..calls {
        let content = [json!({"type": "text", "text": format!("{id:x>TEXT_BYTES$}")})];
        let usage = json!({"input_tokens": 1, "output_tokens": 2});
        let message =
            json!({"id": format!("msg_{id}"), "model": "m", "usage": usage, "content": content});
        let row = json!({"type": "assistant", "uuid": format!("{id:036}"), "timestamp": "2030-01-01T00:00:00Z", "message": message});
        writeln!(file, "{row}").unwrap();
    }
    file.into_inner().unwrap().sync_all().unwrap();

    let deliver = || {
        lab.await_state("other", "idle");
        sleep(REST);
        let (earlier, start) = (other.prompts().len(), Instant::now());
        lab.send("other", "a message");
        while other.prompts().len() == earlier {
            sleep(LOOK);
        }
        millis(start.elapsed())
    };
    let at_rest = Samples((0..ROUNDS).map(|_| deliver()).collect());
    // This is what a hook writes.
    let event = json!({"transcript": {"provider": "claude", "conversation": "c", "path": path}});
    lab.write("amp/mailboxes/writer/timeline.jsonl", format!("{event}\n"));
    let start = Instant::now();
    let (meanwhile, usage) = thread::scope(|scope| {
        let reading = scope.spawn(|| lab.amp("usage").json());
        let meanwhile = std::iter::from_fn(|| (!reading.is_finished()).then(deliver)).collect();
        (Samples(meanwhile), reading.join().unwrap())
    });
    let took = start.elapsed();
    assert_eq!(usage.list()[0]["input_tokens"], calls);

    let status = fs::read_to_string(format!("/proc/{}/status", lab.broker().0)).unwrap();
    let kilobytes = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
    let peak = kilobytes.parse::<f64>().unwrap() / 1000.0;
    println!("  {megabytes} MB take {took:.1?}, and the broker's memory peaks at {peak:.0} MB");
    println!("    a delivery before: {at_rest}\n    and meanwhile: {meanwhile}");
    aim("times a delivery's time", meanwhile.median() / at_rest.median(), 1.1);
    peak
}
