//! Compares text with a snapshot file in `tests/fixtures/current`.

use std::fs;

use crate::support::get_fixture_path;

/// Asserts that the snapshot file `name` equals `actual`.
/// Overwrites the file first if `VITRINE_UPDATE_SNAPSHOTS` is set.
#[track_caller]
pub fn assert_matches_snapshot(name: &str, actual: &str) {
    let path = get_fixture_path("current").join(name);
    let actual = format!("{}\n", actual.trim_end());
    if std::env::var_os("VITRINE_UPDATE_SNAPSHOTS").is_some() {
        fs::write(&path, &actual).unwrap();
    }

    let expected = fs::read_to_string(&path).unwrap();
    let first_difference = expected.lines().zip(actual.lines()).find(|(expected, actual)| expected != actual);
    assert!(
        expected == actual,
        "{} differs (expected, actual): {first_difference:#?}\nif that is intended, set VITRINE_UPDATE_SNAPSHOTS=1",
        path.display()
    );
}
