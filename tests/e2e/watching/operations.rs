//! Metrics and spans, read by the official libraries of Prometheus and OpenTelemetry.

use amp_mesh_tests::fake::{Dialog, Steer};
use amp_mesh_tests::network::networked;
use amp_mesh_tests::real::api_tool;
use amp_mesh_tests::services::{Fault, Kind, Service};
use amp_mesh_tests::{Json, Lab, assert_lacks, eventually};
use serde_json::{Value, json};

const READ_METRICS: &str = "
import json, sys
from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse
samples = [sample for family in parse(sys.stdin.read()) for sample in family.samples]
print(json.dumps({' '.join([it.name, *it.labels.values()]): float(it.value) for it in samples}))";

/// Protobuf's own JSON has base64 where OTLP's has hex, and every such hex is valid base64 too.
const CHECK_SPANS: &str = "
import sys
from google.protobuf.json_format import Parse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
Parse(sys.stdin.read(), ExportTraceServiceRequest())";

fn python(lab: &Lab, script: &str, input: &str) -> amp_mesh_tests::Outcome {
    lab.run(api_tool("python").to_str().unwrap()).args(["-c", script]).stdin(input).exits(0)
}

/// Waits until `amp metrics` has these samples, each named with the values of its labels.
#[track_caller]
fn await_samples(lab: &Lab, wanted: Value) {
    eventually(&format!("the metrics have {wanted}"), || {
        let samples = python(lab, READ_METRICS, &lab.amp("metrics").ok()).json();
        wanted
            .as_object()
            .unwrap()
            .iter()
            .all(|(name, value)| samples[name].as_f64() == value.as_f64())
            .then_some(())
    });
}

#[test]
fn metrics_count_depth_latency_and_what_holds_mail_and_want_a_token() {
    let lab = Lab::new();
    let stuck = lab.fake("stuck", &[]);
    lab.deliver("stuck", "first");
    stuck.steer(Steer::Open(Dialog::Known));
    lab.send_held("stuck", "second", "blocked");
    lab.send("stuck --in 1h", "third");
    let wanted = json!({
        "amp_queue_depth stuck inbox": 2, "amp_held_messages stuck blocked": 1,
        "amp_held_messages stuck quiet_or_delayed": 1, "amp_agents blocked": 1,
        "amp_agent_needs_person stuck": 1, "amp_delivery_latency_seconds_count": 1,
        "amp_delivery_latency_seconds_bucket +Inf": 1, "amp_messages_ended_total delivered": 1,
    });
    await_samples(&lab, wanted.clone());
    lab.amp("down").ok();
    await_samples(&lab, json!({"amp_messages_ended_total delivered": 1}));

    let web = lab.web("");
    let scraper =
        web.bearing(Some(lab.amp("web token add scraper --scope metrics").json().text("token")));
    let scraped = python(&lab, READ_METRICS, &scraper.call("GET /metrics", "").text).json();
    assert_eq!(scraped["amp_queue_depth stuck inbox"], 2.0);
    scraper.call("GET /bus/messages", "").is(403);
    web.bearing(None).call("GET /metrics", "").is(401);
}

#[test]
fn a_task_across_hosts_is_one_trace_without_its_words_and_links_are_measured() {
    networked(|network| {
        let [laptop, gpu] = network.mesh(["laptop", "gpu"]);
        let collector = laptop.inside(|| Service::start(Kind::Sink));
        gpu.fake("trainer", &[Steer::Report("secret result".into())]);
        collector.state().faults.push_back(Fault::Limit);
        laptop.amp(format!("gateway add otlp --url {}", collector.url)).ok();
        let task = laptop.amp("handoff trainer@gpu secret-order").json().text("task").to_owned();
        let export = collector.await_post(&task).text;
        python(&laptop, CHECK_SPANS, &export);
        assert_lacks(&export, "secret");

        let export: Value = serde_json::from_str(&export).unwrap();
        let spans = |host: &str| {
            let is_there = |it: &&Value| it["resource"].to_string().contains(host);
            &export["resourceSpans"].list().iter().find(is_there).unwrap()["scopeSpans"][0]["spans"]
        };
        let (here, there) = (spans("laptop"), spans("gpu"));
        assert_eq!(here.named("send trainer@gpu")["parentSpanId"], here.named("task")["spanId"]);
        assert_eq!(
            there.named("working")["parentSpanId"],
            here.named("send trainer@gpu")["spanId"]
        );
        assert!([here, there].iter().flat_map(|it| it.column("traceId")).all(|id| id == task));

        await_samples(&laptop, json!({"amp_link_up gpu": 1}));
        gpu.filter("drop");
        laptop.send("trainer@gpu", "cut off");
        await_samples(&laptop, json!({"amp_link_up gpu": 0, "amp_queue_depth me outbox": 1}));
    });
}
