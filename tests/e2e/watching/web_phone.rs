//! The web dashboard on a phone: getting there, installing it, and a day's work in it.

use amp_mesh_tests::browser::Browser;
use amp_mesh_tests::fake::{Dialog, Steer};
use amp_mesh_tests::namespace::isolated;
use amp_mesh_tests::{Json, Lab, assert_has, assert_lacks, until};
use serde_json::json;

use super::web::with_dashboard;
use crate::code::{cast, sh, shop};
use crate::gateways::ask_for_approval;

const PHONE: (u32, u32) = (390, 844);

/// Reads the picture as a camera would see it on a dark terminal.
fn scan(printed: &str) -> String {
    let rows = printed.lines().filter(|row| row.starts_with('█') || row.starts_with('▀'));
    let rows = Vec::from_iter(rows.map(|row| Vec::from_iter(row.chars())));
    let shade = |x: usize, y: usize| match (rows[y / 8][x / 4], y % 8 < 4) {
        ('█', _) | ('▀', true) | ('▄', false) => 255,
        _ => 0,
    };
    let mut picture =
        rqrr::PreparedImage::prepare_from_greyscale(rows[0].len() * 4, rows.len() * 8, shade);
    picture.detect_grids()[0].decode().unwrap().1
}

#[test]
fn the_qr_code_has_a_link_that_another_device_can_reach() {
    isolated(|_| {
        let lab = Lab::new();
        lab.require("ip");
        let alone = lab.amp("web").ok();
        assert_has(&alone, "--listen 0.0.0.0:");
        assert_lacks(alone, "█");
        let token = lab.amp("web").json().text("token").to_owned();

        for (link, address) in [("bridge0", "172.17.0.1/16"), ("wifi0", "192.168.7.20/24")] {
            lab.run(&format!("ip link add {link} up type veth peer name {link}-end")).ok();
            lab.run(&format!("ip link set {link}-end up")).ok();
            lab.run(&format!("ip address add {address} dev {link}")).ok();
        }
        lab.run("ip route add default via 192.168.7.1").ok();
        let link = scan(&lab.amp("web --listen 0.0.0.0:7421").ok());
        assert_eq!(link, format!("https://192.168.7.20:7421/#token={token}"));
        assert_has(lab.run("curl -sk").arg(link).ok(), "<title>amp</title>");

        let link = scan(&lab.amp("web --listen 127.0.0.1:7421 --allow-host amp.example").ok());
        assert_eq!(link, format!("https://amp.example/#token={token}"));
    });
}

#[test]
fn it_can_be_installed_and_a_phone_stays_signed_in_until_it_signs_out() {
    with_dashboard(|_, web, page| {
        let hindrances = page.devtools("Page.getInstallabilityErrors", json!({}));
        assert_eq!(hindrances["installabilityErrors"], json!([]));
        let manifest = page.devtools("Page.getAppManifest", json!({}));
        let start = manifest["manifest"].text("startUrl");
        assert_eq!((start, &manifest["errors"]), (&*format!("{}/", web.url), &json!([])));
        assert_eq!(page.evaluate("return localStorage.getItem('token')"), json!(null));

        page.devtools("Emulation.setTouchEmulationEnabled", json!({"enabled": true}));
        page.open("about:blank");
        page.sign_in(web);
        page.evaluate("sessionStorage.clear()");
        page.open(start);
        page.await_text("#link", "live");
        page.click("#sign-out");
        page.await_text("#sign-in", "Sign in");
        assert_eq!(page.errors(), [""; 0]);
    });
}

#[test]
fn an_agent_is_started_and_its_task_is_read_and_landed() {
    isolated(|isolation| {
        let lab = shop();
        cast(&lab, "coder", "printf 'cake 3 \\342\\200\\256\\n' >> prices; amp done added-cake");
        let (web, page) = (lab.web("--listen 127.0.0.1:7421"), Browser::start(&lab, isolation));
        page.look_like(PHONE, "light");
        page.sign_in(&web);
        page.click("#spawn-open");
        page.await_text("#spawn-provider", "claude");
        page.fill("#spawn-name", "coder");
        page.fill("#spawn-profile", "../developer.md");
        page.click("#spawn-worktree");
        page.click("#spawn-start");
        page.await_text("#spawn-problem", "no profile named");
        page.fill("#spawn-profile", "developer");
        page.click("#spawn-start");
        page.await_text("#agent-list", "amp/coder");

        let task = lab.assign("coder", "add cake");
        lab.task_result(&task, 0);
        page.click("nav [value=board]");
        page.click(".card[data-tone=done]");
        page.await_text("#trace .result", "added-cake");
        page.click("#task-diff");
        page.await_text(".diff .added", "+cake 3 <U+202E>");

        let land = format!("POST /bus/tasks/{task}/land");
        let reader = lab.amp("web token add reader --scope read,agents,approve").json();
        web.bearing(Some(reader.text("token"))).call(&land, "{}").is(403);
        let other = json!({"commit": sh(&lab, "git rev-parse main")});
        assert_has(web.call(&land, other).is(409).text("message"), "has changed");
        assert_eq!(sh(&lab, "git show main:prices"), "tea 1");

        page.await_text("#land", "Land on main");
        page.click("#land");
        page.await_text("#outcome", "has landed on main");
        assert_has(sh(&lab, "cat prices"), "cake 3");
    });
}

#[test]
fn b10_a_token_is_offered_what_its_scopes_allow() {
    with_dashboard(|lab, web, page| {
        let (a, b) = (lab.fake("a", &[]), lab.fake("b", &[]));
        b.steer(Steer::Open(Dialog::Known));
        let question = a.send("me", "which colour?");
        let open_as = |token: &str| {
            let made = lab.amp(format!("web token add {token}")).json();
            page.open("about:blank");
            page.sign_in(&web.bearing(Some(made.text("token"))));
            page.await_text("#needs", "cannot answer");
            page.click("#thread-list .row:last-child");
            page.await_text("#thread", "which colour?");
            assert_eq!(page.text("#needs fieldset, #controls, #spawn-open, #task-choice"), "");
        };
        open_as("reader --scope read");
        assert_eq!(page.text("#compose"), "");
        open_as("helper --scope read,send");
        page.fill("#body", "mauve");
        page.click("#send");
        assert_has(a.await_prompt("mauve"), "<external-content");
        page.await_text("#thread", "mauve");
        assert_eq!(lab.status(&question)["state"], "stored");
        assert_eq!(page.errors(), [""; 0]);
    });
}

#[test]
fn b11_a_token_is_no_idle_agent_and_a_revoked_one_is_gone_unless_something_waits_there() {
    with_dashboard(|lab, web, page| {
        lab.fake("a", &[]);
        let giver = lab.amp("web token add t0 --scope tasks").json();
        let order = json!({"to": "t5", "text": "still open"});
        for number in 1..=5 {
            lab.amp(format!("web token add t{number} --scope send")).ok();
        }
        lab.send("t3 --wait stored", "for the next holder");
        page.await_text("#agent-list", "t5");
        web.bearing(Some(giver.text("token"))).call("POST /bus/tasks", order).is(201);
        page.await_text("#columns", "still open");
        for number in 0..=3 {
            lab.amp(format!("web token revoke t{number}")).ok();
        }
        until("they have gone", || page.text("#agent-list .name") == "a\nt0\nt3\nt4\nt5");
        page.await_text("#tally", "1 idle");
        assert_eq!(page.text("#agent-list .state"), "idle\ntoken\ntoken\ntoken\ntoken");
    });
}

#[test]
fn b12_after_down_nothing_passes_for_current_and_a_repeated_send_arrives_once() {
    with_dashboard(|lab, _, page| {
        let a = lab.fake("a", &[]);
        page.await_text("#agent-list", "idle");
        // The server takes the first message, and its answer is lost.
        page.evaluate(
            "const real = fetch;
             window.fetch = (url, init) => {
                 if (init.method !== 'POST') return real(url, init);
                 window.fetch = real;
                 return real(url, init).then(() => Promise.reject(new TypeError('Failed to fetch')));
             }",
        );
        page.fill("#to", "a");
        page.fill("#body", "only once");
        page.click("#send");
        page.await_text("#sent", "Perhaps not sent");
        page.click("#send");
        page.await_text("#sent", "Sent to a");
        a.assert_reachable("a later one");
        assert_eq!(a.prompts().concat().matches("only once").count(), 1);

        lab.amp("down").ok();
        page.await_text("#link", "reconnecting");
        let look = page.evaluate("return getComputedStyle(document.querySelector('main')).filter");
        assert_eq!(look, "grayscale(1)");
        page.fill("#body", "into the void");
        page.click("#send");
        page.await_text("#sent", "amp does not answer");
        assert_lacks(page.text("body"), "Failed to fetch");
    });
}

/// The lowest contrast of any pill's text against the pill, as WCAG defines it.
const LOWEST_CONTRAST: &str = "
    const pen = new OffscreenCanvas(1, 1).getContext('2d');
    const luminance = (...layers) => {
        for (const colour of layers) { pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1); }
        const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map(it => it / 255)
            .map(it => it <= 0.04045 ? it / 12.92 : ((it + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    return Math.min(...['idle', 'busy', 'stored', 'needy', 'unread', 'stopped'].map(tone => {
        const pill = document.body.appendChild(document.createElement('span'));
        [pill.className, pill.dataset.tone] = ['pill', tone];
        const { color, backgroundColor } = getComputedStyle(pill);
        const page = getComputedStyle(document.body).backgroundColor;
        const both = [luminance(color), luminance(page, backgroundColor)];
        pill.remove();
        return Math.max(...both) / Math.min(...both);
    }))";

#[test]
fn b13_back_taps_names_and_sizes_suit_a_phone() {
    with_dashboard(|lab, _, page| {
        let long = "payments-migration-reviewer";
        let (lead, other) = (lab.fake("lead", &[]), lab.fake(long, &[]));
        lead.send("me", "a greeting");
        other.steer(Steer::Open(Dialog::Known));
        for scheme in ["dark", "light"] {
            page.look_like(PHONE, scheme);
            assert!(page.evaluate(LOWEST_CONTRAST).as_f64().unwrap() >= 4.5, "{scheme}");
        }
        ask_for_approval(lab, &lead);
        page.await_text("#needs", "asks to spawn helper");
        page.click(".need:has([data-kind=spawn]) .approve");
        until("it is approved", || !page.text("#needs").contains("asks to spawn"));
        page.click("#agent-list .agent:nth-child(2)");
        page.await_text("#pane-of", "lead");
        page.click(".need .asked");
        page.await_text("#pane-of", long);

        let too_small = "return [...document.querySelectorAll('button')]
            .filter(it => it.checkVisibility() && it.offsetHeight < 44).map(it => it.textContent)";
        assert_eq!(page.evaluate(too_small), json!([]));
        page.click("nav [value=graph]");
        page.await_text("#nodes .label", long);
        let cut = "const room = document.querySelector('#canvas').getBoundingClientRect();
            return [...document.querySelectorAll('.label')].filter(it => {
                const box = it.getBoundingClientRect();
                return box.left < room.left || box.right > room.right || box.bottom > room.bottom;
            }).map(it => it.textContent)";
        assert_eq!(page.evaluate(cut), json!([]));

        page.click("#mail-tab");
        page.await_text("#thread-list", "approved by the token web");
        page.fill("#search", "LEAD");
        page.await_text("#thread-list", "a greeting");
        page.click("#thread-list .row");
        page.click(".trace");
        assert_eq!(page.evaluate(too_small), json!([]));
        for (depth, gone) in [(3, "#trace"), (2, "#thread"), (1, "#mail")] {
            until("the history has it", || page.evaluate("return history.state?.depth") == depth);
            assert_ne!(page.text(gone), "");
            page.evaluate("history.back()");
            until(&format!("{gone} closes"), || page.text(gone).is_empty());
        }
        page.await_text("#agent-list", "lead");
    });
}
