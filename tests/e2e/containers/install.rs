//! The README's commands, and what they leave running.

use super::cluster::*;
use crate::helm::{REPOSITORY, Shell, commands};
use crate::scene::*;

#[test]
#[ignore = "needs a cluster with real pods"]
fn the_readmes_command_installs_two_ready_pods_that_can_scale_and_little_else() {
    let client = client();
    remove_release();
    client.create_namespace("inferscale").unwrap();
    restrict(&client, "inferscale");
    Shell::new(&client, "helm").install(&commands("README.md", "## Install"));
    await_controller(&client);
    let deployment = client.get(&testbed::manifests::deployment_path("inferscale", "inferscale")).unwrap();
    assert_eq!(deployment["status"]["readyReplicas"], 2);
    crate::chart::can_scale_and_little_else(&client);
}

#[test]
#[ignore = "needs the image"]
fn the_image_has_ca_roots_and_time_zones_and_runs_as_any_user_with_nothing_writable() {
    let image = format!("{REPOSITORY}:{}", env!("CARGO_PKG_VERSION"));
    assert_eq!(docker(&["inspect", "--format", "{{.Config.User}}", &image], "").unwrap(), "65532:65532");
    let mut manifest = on_queue("chat", crate::outages::night(true));
    manifest["spec"]["schedules"][0]["timezone"] = "Asia/Kathmandu".into();
    // OpenShift picks a user like this one.
    let confined =
        ["run", "--rm", "-i", "--network=none", "--read-only", "--cap-drop=ALL", "--user=1000680000:0"];
    let check = [&confined[..], &[&image, "check", "--offline", "-f", "-"]].concat();
    assert_has(&docker(&check, &manifest.to_string()).unwrap(), "0 errors");

    let container = docker(&["create", &image], "").unwrap();
    let roots = docker(&["cp", &format!("{container}:/etc/ssl/certs/ca-certificates.crt"), "-"], "");
    docker(&["rm", &container], "").unwrap();
    assert!(roots.unwrap().matches("BEGIN CERTIFICATE").count() > 100);
}
