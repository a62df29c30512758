use super::engine::USUAL;
use crate::profile::{Destination, Profile};

#[test]
fn a_stored_profile_replaces_the_old_file_whole_and_leaves_nothing_beside_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.json");
    std::fs::write(&path, "old").unwrap();
    let held_open = std::fs::File::open(&path).unwrap();
    let (destination, profile) = (Destination::check(&path).unwrap(), USUAL.profile());
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "old");

    destination.write(&profile).unwrap();
    let loaded = Profile::load(&path).unwrap();
    assert_eq!((loaded.requests, loaded.engine), (Some(200.0), profile.engine));
    assert_eq!(std::io::read_to_string(held_open).unwrap(), "old");
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn a_place_that_cannot_take_the_file_is_refused_before_the_run() {
    let folder = tempfile::tempdir().unwrap();
    for (name, words) in
        [("", "not a regular file"), ("new/", "not a regular file"), ("no/run.json", "cannot write")]
    {
        let error = Destination::check(&folder.path().join(name)).err().unwrap().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_file_that_is_not_a_profile_is_refused_with_the_cause() {
    let good = USUAL.profile().to_json().unwrap();
    assert!(Profile::from_json(&good.replacen('{', "{\"addedLater\": 1,", 1)).is_ok());
    let cases = [
        (good[..good.len() / 2].to_owned(), "it is not JSON"),
        ("[]".into(), "no formatVersion"),
        (good.replace("\"formatVersion\": 1", "\"formatVersion\": 2"), "its formatVersion is 2"),
        (good.replace("\"wallSeconds\": ", "\"wallSeconds\": -"), "job.wallSeconds is negative"),
        (good.replace("\"requests\": 200.0", "\"requests\": \"many\""), "requests: invalid type"),
    ];
    for (text, words) in cases {
        let error = Profile::from_json(&text).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
