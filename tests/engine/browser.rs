//! The report in headless Chromium, which is driven over its debugging pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::sandbox::{Outcomes, Sandbox};

struct Browser {
    child: Child,
    replies: BufReader<ChildStdout>,
    session: Value,
    /// Every address that the page has asked for.
    requests: Vec<String>,
    loaded: bool,
}

impl Browser {
    /// No name resolves, so nothing leaves the machine whatever a page asks for.
    fn start(program: &str, sandbox: &Sandbox) -> Self {
        let mut child = Command::new("sh")
            .args([
                "-c",
                "exec timeout 120 \"$@\" 3<&0 4>&1 </dev/null >/dev/null 2>&1",
                "sh",
                program,
            ])
            .args([
                "--headless",
                "--no-sandbox",
                "--disable-gpu",
                "--disable-dev-shm-usage",
                "--remote-debugging-pipe",
                "--no-proxy-server",
            ])
            .args([
                "--host-resolver-rules=MAP * ~NOTFOUND",
                &format!("--user-data-dir={}", sandbox.path("profile").display()),
            ])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut browser =
            Self { child, replies, session: Value::Null, requests: Vec::new(), loaded: false };
        let target = browser.ask("Target.createTarget", json!({"url": "about:blank"}));
        let attached = browser
            .ask("Target.attachToTarget", json!({"targetId": target["targetId"], "flatten": true}));
        browser.session = attached["sessionId"].clone();
        for method in ["Network.enable", "Page.enable"] {
            browser.ask(method, json!({}));
        }
        browser
    }

    fn next(&mut self) -> Value {
        let mut bytes = Vec::new();
        self.replies.read_until(0, &mut bytes).unwrap();
        assert_eq!(bytes.pop(), Some(0), "the browser has stopped");
        let message: Value = serde_json::from_slice(&bytes).unwrap();
        if message["method"] == "Network.requestWillBeSent" {
            self.requests.push(message["params"]["request"]["url"].as_str().unwrap().into());
        }
        self.loaded |= message["method"] == "Page.loadEventFired" && !self.requests.is_empty();
        message
    }

    fn ask(&mut self, method: &str, params: Value) -> Value {
        let mut message = json!({"id": 1, "method": method, "params": params});
        if !self.session.is_null() {
            message["sessionId"] = self.session.clone();
        }
        write!(self.child.stdin.as_mut().unwrap(), "{message}\0").unwrap();
        let reply = std::iter::repeat_with(|| self.next()).find(|reply| reply["id"] == 1).unwrap();
        assert!(reply["error"].is_null(), "{reply}");
        reply["result"].clone()
    }

    /// The requests to anything but the page itself; and for each picture, its shapes that have an area.
    fn open(&mut self, path: &std::path::Path) -> (Vec<String>, Vec<u64>) {
        let url = format!("file://{}", path.display());
        (self.requests, self.loaded) = (Vec::new(), false);
        self.ask("Page.navigate", json!({"url": url}));
        while !self.loaded {
            self.next();
        }
        let script = "[...document.querySelectorAll('svg')].map(svg => [...svg.querySelectorAll('polyline, path, polygon, rect')]
            .map(shape => shape.getBoundingClientRect()).filter(box => box.width > 20 && box.height > 20).length)";
        let shapes =
            self.ask("Runtime.evaluate", json!({"expression": script, "returnByValue": true}));
        let others =
            self.requests.iter().filter(|other| **other != url && !other.starts_with("data:"));
        (
            others.cloned().collect(),
            serde_json::from_value(shapes["result"]["value"].clone()).unwrap(),
        )
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // It ends when its pipe closes, which `wait` does first.
        let _ = self.child.wait();
    }
}

#[test]
#[cfg_attr(not(chromium), ignore = "NOT RUN: built with no Chromium on PATH or in CHROMIUM")]
fn the_report_shows_its_plots_and_asks_the_network_for_nothing() {
    let named = std::env::var("CHROMIUM").ok();
    let usual = ["chromium", "chromium-browser", "google-chrome"].map(String::from);
    let starts = |name: &String| Command::new(name).arg("--version").output().is_ok();
    let program = named.or_else(|| usual.into_iter().find(starts));
    let program = program.expect("install Chromium, or set CHROMIUM");
    let sandbox = Sandbox::new();
    sandbox.cpu("run synthetic --quick --out out").outputs(0);
    let mut browser = Browser::start(&program, &sandbox);
    let (requests, shapes) = browser.open(&sandbox.path("out/report.html"));
    assert_eq!(requests, [""; 0]);
    // A line for each method, and then each one's regions.
    assert!(
        shapes.len() == 8 && shapes[0] == 7 && shapes[1..].iter().all(|&count| count >= 3),
        "{shapes:?}"
    );

    let leaky = sandbox
        .read("out/report.html")
        .replace("</html>", "<img src=\"https://tracker.invalid/a\">");
    sandbox.write("leaky.html", leaky.as_bytes());
    assert_eq!(browser.open(&sandbox.path("leaky.html")).0, ["https://tracker.invalid/a"]);
}
