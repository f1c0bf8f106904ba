//! What strangers send over HTTP.

use amp_mesh_gateway::read_webhook;
use amp_mesh_web::read_routing;
use serde_json::Value;

/// Every form that a signature may cover says the same, and what is taken can be stored.
pub fn public_amp(bytes: &[u8]) {
    let Some((forms, content)) = read_routing(bytes) else { return };
    let meaning = |form: &String| serde_json::from_str::<Value>(form).ok();
    assert!(forms.iter().all(|form| meaning(form) == meaning(&forms[0])), "{forms:?}");
    let again = read_routing(format!(r#"{{"payload": {}}}"#, forms[0]).as_bytes());
    assert_eq!(again.unwrap().0[0], forms[0]);
    assert!(content.is_none_or(|content| !content.body.trim().is_empty()));
}

/// The first line is GitHub's name for the event. Whatever is acknowledged must make valid mail.
pub fn webhooks(bytes: &[u8]) {
    let (event, body) = bytes.split_at(bytes.iter().position(|byte| *byte == b'\n').unwrap_or(0));
    for content in read_webhook(&String::from_utf8_lossy(event), body) {
        content.validate().unwrap();
    }
}
