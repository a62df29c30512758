//! The pages of `report` and `simulate` in Chromium, which can resolve no name. `make test-browser` runs this.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use testbed::manifests::{autoscaler, autoscaler_path, merged};
use testbed::run;
use testbed::usage::two_months;

use crate::scene::*;

/// Runs in a page around the one under test, which allows no script of its own.
const MEASURE: &str = "
    const page = frames[0], all = selector => [...page.document.querySelectorAll(selector)];
    const boxes = selector => all(selector).map(one => one.getBoundingClientRect()).filter(box => box.width > 0);
    const labels = boxes('svg text'), overlaps = (a, b) => a.right > b.left && b.right > a.left && a.bottom > b.top + 3 && b.bottom > a.top + 3;
    document.body.textContent = JSON.stringify({
        outside: boxes('td, th, dd, h2, p, svg text').filter(box => box.left < 0 || box.right > page.innerWidth).length,
        overlapping: labels.filter((a, place) => labels.slice(0, place).some(b => overlaps(a, b))).length,
        tiny: labels.filter(box => box.height < 11).length,
        fetched: page.performance.getEntriesByType('resource').length,
        charts: boxes('figure').length,
        height: page.document.documentElement.scrollHeight});";

fn chromium(folder: &Path, arguments: &[&str], page: &str) -> String {
    let mut command = Command::new("chromium");
    command.args([
        "--headless",
        "--no-sandbox",
        "--hide-scrollbars",
        "--allow-file-access-from-files",
        "--disable-background-networking",
    ]);
    command.args(["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]).args(arguments);
    run(
        command
            .arg(format!("--user-data-dir={}", folder.join("profile").display()))
            .arg(folder.join(page))
            .current_dir(folder),
        "",
    )
    .unwrap()
}

#[test]
#[ignore = "needs Chromium: make test-browser"]
fn each_page_fits_a_phone_and_a_desktop_and_fetches_nothing() {
    let scene = Scene::bare(Stage::shared(), "pages");
    let long = "llama-3-1-405b-instruct-fp8-decode-for-the-customer-support-assistant";
    for (name, gpus, shadow, missing) in
        [("chat", 64.0, 0..40, 48..51), (long, 512.0, 0..0, 0..0), ("code", 8.0, 0..62, 0..0)]
    {
        let spec = json!({"metricsSources": null, "objective": {"timeToFirstToken": "2s", "percentile": 99}});
        let annotations = json!({"autoscaling.aibrix.ai/shadow": (shadow.end == 62).to_string()});
        scene.create(&merged(
            autoscaler(name, "SLO", json!({})),
            json!({"metadata": {"annotations": annotations}, "spec": spec}),
        ));
        let status = json!({"status": {"usage": two_months(gpus, shadow, missing)}});
        scene.client.patch(&format!("{}/status", autoscaler_path(&scene.namespace, name)), &status).unwrap();
    }
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("pages");
    std::fs::create_dir_all(&folder).unwrap();
    let file = |name: &str| folder.join(format!("{name}.html")).display().to_string();
    scene.inferscale(&["report", "--html", &file("month")], "").unwrap();
    scene.inferscale(&["report", "--since", "24h", "--html", &file("day")], "").unwrap();
    run(
        Command::new(BINARY).args([
            "simulate",
            "--rate",
            "5",
            "--duration",
            "20m",
            "--html",
            &file("simulated"),
        ]),
        "",
    )
    .unwrap();

    for (name, charts) in [("month", 9), ("day", 9), ("simulated", 3)] {
        for width in [375, 1280] {
            let framed = |height: u64, on_load: &str| {
                let frame = format!(
                    r#"<body style="margin:0"><iframe src="{name}.html" width="{width}" height="{height}" style="border:0" onload="{on_load}"></iframe>"#
                );
                std::fs::write(file("frame"), frame).unwrap();
            };
            framed(800, MEASURE);
            let dom = chromium(&folder, &["--dump-dom"], "frame.html");
            let mut found: Value =
                serde_json::from_str(&dom[dom.find('{').unwrap()..=dom.rfind('}').unwrap()]).unwrap();
            let height = found.as_object_mut().unwrap().remove("height").unwrap().as_u64().unwrap();
            framed(height, "");
            chromium(
                &folder,
                &[
                    &format!("--screenshot={name}-{width}.png"),
                    &format!("--window-size={width},{}", height + 100),
                ],
                "frame.html",
            );
            assert_eq!(
                found,
                json!({"outside": 0, "overlapping": 0, "tiny": 0, "fetched": 0, "charts": charts}),
                "{name} at {width}"
            );
        }
    }
    println!("the screenshots are in {}", folder.display());
}
