//! The web dashboard in headless Chromium.

use amp_mesh_tests::browser::{Browser, CONTROL, ENTER, ESCAPE};
use amp_mesh_tests::fake::{Dialog, Steer, WORKS_ON};
use amp_mesh_tests::http::Web;
use amp_mesh_tests::namespace::isolated;
use amp_mesh_tests::{Json, Lab, assert_has, assert_lacks, until};

use super::ESCAPES;
use crate::gateways::{ask_for_approval, kill_server};
use crate::teams::add;

const MARKUP: &str = "<img src=x onerror=window.harmed=1><script>window.harmed=1</script>\"'></pre><a href=javascript:window.harmed=1>x</a>";

pub(super) fn with_dashboard(test: impl FnOnce(&Lab, &Web, &Browser)) {
    isolated(|isolation| {
        let lab = Lab::new();
        let (web, browser) = (lab.web("--listen 127.0.0.1:7421"), Browser::start(&lab, isolation));
        browser.sign_in(&web);
        test(&lab, &web, &browser);
    });
}

#[test]
fn a_message_is_sent_an_approval_given_and_a_thread_found_and_answered() {
    with_dashboard(|lab, _, page| {
        page.await_text("#welcome", "amp spawn coder");
        let lead = lab.fake("lead", &[]);
        page.click(".agent");
        page.fill("#body", "written in the page");
        page.click("#send");
        assert_has(lead.await_prompt("written in the page"), "from me");
        page.await_text("#screen", "written in the page");
        until("the graph has the traffic", || {
            page.evaluate("return document.querySelectorAll('.edge').length") == 1
        });

        page.fill("#to", "nobody");
        page.fill("#body", "kept");
        page.click("#send");
        page.await_text("#sent", "Not sent");
        assert_eq!(page.evaluate("return document.querySelector('#body').value"), "kept");
        page.fill("#body", "");
        assert_eq!(page.errors().len(), 1);

        let (worker, _) = ask_for_approval(lab, &lead);
        page.await_text("#needs", "lead asks to spawn helper");
        assert_eq!(worker.launches(), 0);
        page.click(".approve");
        worker.await_prompt("approved-work");
        page.await_text("#columns [data-tone=running]", "approved-work");
        page.await_text("#nodes", "helper");
        worker.steer(Steer::Open(Dialog::Known));
        page.await_text("#columns [data-tone=running]", "waiting for permission");
        worker.steer(Steer::Dismiss);
        until("nobody needs the person", || page.text("#needs").is_empty());

        let question = lead.send("me", &format!("{} which zebra?", "long ".repeat(100)));
        page.await_text("#thread-list", "long long");
        page.fill("#search", "zebra");
        until("only that is found", || page.text("#thread-list .row").matches('→').count() == 1);
        page.click("#thread-list .row");
        page.await_text("#thread", "which zebra?");
        lab.await_status(&question, "delivered");
        page.fill("#body", "the striped one");
        page.click("#send");
        assert_has(lead.await_prompt("the striped one"), crate::short(&question));
        page.await_text("#thread", "the striped one");
        page.click(".trace");
        page.await_text("#trace", "stored");
        assert_eq!(page.errors(), [""; 0]);
    });
}

#[test]
fn hostile_mail_tasks_and_panes_are_text_and_the_policy_would_stop_them_anyway() {
    with_dashboard(|lab, web, page| {
        let fake = lab.fake("a", &[WORKS_ON]);
        lab.assign("a", MARKUP);
        page.await_text("#agent-list", "<img src=x");
        page.await_text("#columns", "<img src=x");
        fake.steer(Steer::Say(
            "<b onclick=x>in the pane</b>\x1b]8;;javascript:x\x1b\\link\x1b]8;;\x1b\\".into(),
        ));
        page.await_text("#screen", "<b onclick=x>in the pane</b>link");
        fake.run(&[
            "amp",
            "send",
            "me",
            "--subject",
            "<i>subject</i>",
            &format!("{MARKUP}{ESCAPES}"),
        ])
        .exits(0);
        page.await_text("#thread-list", "<i>subject</i>");
        page.click("#thread-list .row");
        page.await_text("#thread", &format!("{MARKUP}before␛]2;HARMED"));
        assert_lacks(page.text("#thread"), "\u{202e}");
        page.click(".trace");
        page.await_text("#trace", "<i>subject</i>");
        let made =
            "document.querySelectorAll('body :is(script, a, b, i), img:not(header > *)').length";
        assert_eq!(page.evaluate(&format!("return [window.harmed ?? 0, {made}].join()")), "0,0");
        assert_eq!(page.errors(), [""; 0]);

        let injection =
            "try { document.body.innerHTML = '<b>' } catch (error) { return error.message }";
        assert_has(page.evaluate(injection).as_str().unwrap(), "TrustedHTML");
        let policy =
            web.bearing(None).call("GET /", "").headers["content-security-policy"].to_string();
        assert_has(&policy, "default-src 'none'; script-src 'self';");
        assert_lacks(&policy, "unsafe");
    });
}

#[test]
fn it_works_by_keyboard_on_a_phone_and_in_both_themes() {
    with_dashboard(|lab, _, page| {
        let (a, b) = (lab.fake("a", &[]), lab.fake("b-with-a-name-that-is-rather-long", &[]));
        b.steer(Steer::Open(Dialog::Known));
        add(lab, &"unbroken".repeat(30));
        page.await_text("#needs", "Allow this command?");
        page.await_text("#screen", "Allow");
        assert_eq!(page.evaluate("return document.title"), "(1) amp");
        page.press(&format!("ca\u{e004}\u{e004}by keyboard{CONTROL}{ENTER}"));
        a.await_prompt("by keyboard");
        page.press(&format!("{ESCAPE}/nothing like it"));
        page.await_text("#thread-list", "No message has that");

        let background = || page.evaluate("return getComputedStyle(document.body).backgroundColor");
        let [light, dark] = ["light", "dark"].map(|scheme| {
            page.look_like((360, 740), scheme);
            background()
        });
        assert_ne!(light, dark);
        page.click("#theme");
        assert_eq!(background(), light);
        for (tab, panel) in
            [("graph", "#nodes"), ("mail", "#send"), ("board", "#columns"), ("agents", "#needs")]
        {
            assert_eq!(
                page.text(panel).is_empty(),
                tab != "agents" || page.text("#agent-list").is_empty()
            );
            page.click(&format!("nav [value={tab}]"));
            until(&format!("{panel} shows"), || !page.text(panel).is_empty());
            assert_eq!(page.evaluate("return document.documentElement.scrollWidth"), 360, "{tab}");
        }
    });
}

#[test]
fn it_reconnects_after_the_broker_and_the_server_and_asks_for_a_token_when_its_own_is_refused() {
    with_dashboard(|lab, web, page| {
        assert_eq!(page.evaluate("return location.href"), format!("{}/", web.url));
        let fake = lab.fake("a", &[]);
        page.await_text("#agent-list", "idle");
        let absence = lab.without_broker();
        page.await_text("#link", "reconnecting");
        fake.send("me", "in the gap");
        drop(absence);
        page.await_text("#link", "live");
        page.await_text("#thread-list", "in the gap");
        kill_server(lab);
        lab.amp("rm a --force").ok();
        page.await_text("#welcome", "No agents yet");

        page.evaluate("sessionStorage.setItem('token', 'amp_web_wrong'); location.reload()");
        page.await_text("#sign-in-problem", "token");
        assert_eq!(page.text("main"), "");
        let reader = lab.amp("web token add reader --scope read").json();
        page.fill("#token", &format!("{}{ENTER}", reader.text("token")));
        lab.fake("b", &[]);
        page.await_text("#agent-list", "idle");
        page.await_text("#screen", "panes");
    });
}

#[test]
fn an_agents_diff_is_shown_and_it_is_interrupted_stopped_resumed_and_removed() {
    with_dashboard(|lab, _, page| {
        crate::worktrees::make_repository(lab);
        let coder = lab.fake_claude("coder", &[Steer::ObeyEscape]);
        coder.steer(Steer::Busy);
        lab.write("work/src/lib.rs", MARKUP);
        let press = |verb: &str, label: &str| {
            page.await_text("#controls", label);
            page.click(&format!("[data-verb={verb}]"));
        };
        page.click(".agent");
        press("diff", "Diff");
        page.await_text("#outcome", &format!("+{MARKUP}"));
        page.click("#outcome-close");
        press("interrupt", "Interrupt");
        lab.await_state("coder", "idle");
        press("stop", "Stop");
        page.await_text("#outcome", "Stop coder?");
        assert!(coder.launch().process.is_alive());
        page.click("#confirm");
        until("the question has gone", || page.text("#outcome").is_empty());
        press("resume", "Resume");
        until("it runs again", || coder.launches() == 2);
        press("remove", "Remove");
        page.click("#confirm");
        lab.await_agents(&[]);
        // The page may ask for the screen once more before it hears of the removal.
        let mut errors = page.errors();
        errors.retain(|it| !(it.contains("/coder/screen") && it.contains("404")));
        assert_eq!(
            (page.evaluate("return window.harmed"), errors),
            (serde_json::Value::Null, vec![])
        );
    });
}
